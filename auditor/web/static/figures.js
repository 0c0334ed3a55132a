// Draws each figure from the spec beside it, at the width of its card.
const tip = Object.assign(document.createElement("div"), { className: "tip", hidden: true });
document.body.append(tip);

// Vega's own tooltip needs inline styles, which the Content-Security-Policy forbids.
function tooltip(_handler, event, _item, value) {
  tip.hidden = !value;
  if (!value) return;
  const lines = Object.entries(value).map(([name, text]) => `${name}: ${text}`);
  tip.textContent = typeof value === "object" ? lines.join("\n") : value;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${event.clientY + 16}px`;
}

const LEAST = 320;
const MOST = 760;
for (const holder of document.querySelectorAll(".chart")) {
  let drawn = 0;
  new ResizeObserver(() => {
    const width = Math.min(Math.max(holder.parentElement.clientWidth, LEAST), MOST);
    if (width === drawn) return;
    drawn = width;
    const options = { actions: false, ast: true, defaultStyle: false, renderer: "svg", tooltip, width };
    vegaEmbed(holder, JSON.parse(holder.previousElementSibling.textContent), options);
  }).observe(holder.parentElement);
}
