FROM python:3.11-slim

# PyPI's torch brings its own CUDA libraries, so one image serves every role.
COPY . /tmp/source
RUN pip install --no-cache-dir --constraint /tmp/source/requirements-dev.txt \
        "/tmp/source[s3,tensorboard,wandb]" \
    && rm -r /tmp/source \
    && useradd --uid 1000 --create-home auditor \
    && install --directory --owner auditor /data /cache

USER auditor
WORKDIR /data
CMD ["auditor", "--help"]
