/** @type {(selector: string, within?: ParentNode) => HTMLElement[]} */
const queryAll = (selector, within = document) =>
  [...within.querySelectorAll(selector)].filter((element) => element instanceof HTMLElement);

/** @type {(element: Element) => boolean} */
const isVisible = (element) => element.getClientRects().length > 0;

// A key activates the visible link, button or field whose data-key attribute names it.
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  const { target } = event;
  if (target instanceof HTMLElement && target.matches("input:not([type=radio], [type=checkbox]), textarea, select")) {
    if (event.key === "Escape") target.blur();
    return;
  }
  const control = queryAll(`[data-key~="${CSS.escape(event.key)}" i]`).find(isVisible);
  if (!control) return;
  event.preventDefault();
  control.focus();
  if (control.matches("a, button, summary, [type=checkbox]")) control.click();
});

// A select with data-submit submits its form when it changes.
addEventListener("change", ({ target }) => {
  if (target instanceof HTMLSelectElement && target.matches("[data-submit]")) target.form?.requestSubmit();
});

const isUserInteracting = () =>
  document.activeElement?.matches("input:not([type=checkbox]), textarea, select") || !getSelection()?.isCollapsed;

/**
 * Replaces main with content, and preserves the open details, the checked inputs and the focus.
 * @type {(main: HTMLElement, content: HTMLElement) => void}
 */
function replaceMain(main, content) {
  const next = content.ownerDocument;
  for (const details of queryAll("details[id]", main)) {
    next.getElementById(details.id)?.toggleAttribute("open", details.hasAttribute("open"));
  }
  for (const input of queryAll("input[id]:checked", main)) next.getElementById(input.id)?.setAttribute("checked", "");
  const focused = document.activeElement?.getAttribute("href");
  document.title = next.title;
  document.querySelector(".top nav")?.replaceWith(...queryAll(".top nav", next));
  main.replaceWith(content);
  if (focused) queryAll(`[href="${CSS.escape(focused)}"]`, content)[0]?.focus({ preventScroll: true });
}

// If main has data-refresh, the page polls its own URL and replaces main when it has changed. While
// the server is unreachable, the page is marked as out of date.
addEventListener("DOMContentLoaded", async () => {
  const findRefreshingMain = () => queryAll("main[data-refresh]").at(0);
  let currentMarkup = findRefreshingMain()?.outerHTML;
  for (let main = findRefreshingMain(); main; main = findRefreshingMain()) {
    await new Promise((resolve) => setTimeout(resolve, Number(main.dataset.refresh)));
    if (document.hidden || isUserInteracting()) continue;
    const text = await fetch(location.href)
      .then((response) => response.text())
      .catch(() => "");
    const content = new DOMParser().parseFromString(text, "text/html").querySelector("main");
    document.body.classList.toggle("unreachable", !content);
    if (!content || content.outerHTML === currentMarkup) continue;
    currentMarkup = content.outerHTML;
    replaceMain(main, content);
  }
});

// Collapsed sections are expanded for printing.
addEventListener("beforeprint", () => {
  const collapsed = queryAll("details:not([open])");
  const toggle = () => {
    for (const details of collapsed) details.toggleAttribute("open");
  };
  toggle();
  addEventListener("afterprint", toggle, { once: true });
});
