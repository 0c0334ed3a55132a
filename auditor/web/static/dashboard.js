// Every page works without this.

// A double click sends a form once. After a moment it may be sent again, as the first may be lost.
const sending = new WeakSet();
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (sending.has(form)) return event.preventDefault();
  sending.add(form);
  setTimeout(() => sending.delete(form), 2000);
});

// Keeps the element marked `data-live` up to date.
const PAUSE = 2000;

async function refresh() {
  const shown = document.querySelector("[data-live]");
  const stale = document.querySelector("#stale");
  if (!document.hidden) {
    const answer = await fetch(location.href, { headers: { Accept: "text/html" } }).catch(() => null);
    stale.hidden = Boolean(answer?.ok);
    if (answer?.ok) {
      const page = new DOMParser().parseFromString(await answer.text(), "text/html");
      const fresh = page.querySelector("[data-live]");
      if (!fresh) return location.reload();
      if (!fresh.isEqualNode(shown)) shown.replaceWith(fresh);
    }
  }
  setTimeout(refresh, PAUSE);
}

if (document.querySelector("[data-live]")) setTimeout(refresh, PAUSE);
