// Every page works without this.

// A double click's second half would send a form again, or press Cancel where Retry has just been.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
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
