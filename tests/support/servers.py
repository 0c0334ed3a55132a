"""Real PostgreSQL, Redis and auditor processes on free loopback ports."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psycopg
import redis

AUDITOR = Path(sys.executable).with_name("auditor")


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def until(condition, seconds=180, every=0.02):
    """The condition's first true value. The limit only ends a hang; it measures nothing."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(every)
    return value


class Postgres:
    @staticmethod
    def programs():
        found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
        return found[0] and Path(found[0]).parent

    def __init__(self, password=None):
        self.port, self._password = free_port(), password
        self.url = f"postgresql://auditor{f':{password}' if password else ''}@127.0.0.1:{self.port}"
        self._user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.

    def __enter__(self):
        self._folder = tempfile.mkdtemp()
        access = ["-A", "trust"]
        if self._password:
            Path(self._folder, "password").write_text(self._password)
            access = ["-A", "scram-sha-256", "--pwfile", "password"]
        if self._user:
            shutil.chown(self._folder, self._user)
        self._call("initdb", "-U", "auditor", *access, "-E", "UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        with suppress(subprocess.CalledProcessError):
            self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self._folder} -F"
        self._call("pg_ctl", "-o", options, "-l", "log", "-w", "start")

    def crash(self):
        self._call("pg_ctl", "-m", "immediate", "-w", "stop")

    def database(self, name=None, like="template1"):
        """The URL of a new one."""
        name = name or f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {like}")
        return f"{self.url}/{name}"

    def _call(self, program, *words):
        command = [self.programs() / program, "-D", f"{self._folder}/data", *words]
        quiet = {"stdout": subprocess.DEVNULL}
        subprocess.run(command, check=True, user=self._user, cwd=self._folder, **quiet)


class Redis:
    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis(host="127.0.0.1", port=self.port, retry=None)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        until(self._answers)

    def crash(self):
        self._process.kill()
        self._process.wait()

    def _answers(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()


class TlsProxy:
    """nginx before a loopback port, with a certificate of its own making."""

    _CONFIG = """
    daemon off; master_process off; pid nginx.pid; events {{}}
    http {{
      access_log off;
      client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
      uwsgi_temp_path .; scgi_temp_path .;
      server {{
        listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
        location / {{
          proxy_pass {behind};
          proxy_set_header X-Forwarded-For $remote_addr;
        }}
      }}
    }}
    """

    @staticmethod
    def program():
        return shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")

    def __init__(self):
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"

    def start(self, processes, folder, behind):
        folder.mkdir()
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        command += " -subj /CN=127.0.0.1 -keyout key.pem -out cert.pem"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        (folder / "nginx.conf").write_text(self._CONFIG.format(port=self.port, behind=behind))
        processes.start("-p", folder, "-c", "nginx.conf", "-e", "stderr", program=self.program())
        until((folder / "nginx.pid").exists)


class Processes:
    """Each is a process group, so that a signal reaches a worker's pool too."""

    def __init__(self, folder):
        self._log, self._started = Path(folder) / "processes.log", []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            self.signal(process, signal.SIGKILL)
            process.wait()

    def start(self, *words, program=AUDITOR, env=None):
        with self._log.open("a") as log:
            command = list(map(str, [program, *words]))
            process = subprocess.Popen(
                command, stdout=log, stderr=log, env=env, start_new_session=True
            )
        self._started.append(process)
        return process

    def signal(self, process, number):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, number)

    @property
    def log(self):
        return self._log.read_text()
