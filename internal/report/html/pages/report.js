// Each group of status icons is one tab stop, and the arrow keys move the focus within it.
const markGroups = ".tasks, .task-changes, .heading";
function setTabStops() {
  for (const group of queryAll(markGroups)) {
    if (!group.querySelector('.mark[tabindex="0"]')) group.querySelector(".mark[href]")?.setAttribute("tabindex", "0");
  }
}

/** @type {(mark: HTMLElement, within: string) => HTMLElement[]} */
const listSiblingMarks = (mark, within) => queryAll(".mark[href]", mark.closest(within) ?? mark).filter(isVisible);

addEventListener("DOMContentLoaded", setTabStops);
addEventListener("keydown", (event) => {
  if (event.key === "Tab") setTabStops();
  const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
  const mark = event.target;
  if (!step || event.altKey || event.metaKey || !(mark instanceof HTMLElement)) return;
  if (!mark.matches(".mark") || !mark.closest(markGroups)) return;
  const marks = listSiblingMarks(mark, markGroups);
  let next = marks[marks.indexOf(mark) + step];
  if (event.key === "ArrowUp" || event.key === "ArrowDown") {
    const row = listSiblingMarks(mark, "tr, dd");
    const adjacentRowMark = marks[marks.indexOf(row[step > 0 ? row.length - 1 : 0]) + step];
    next = adjacentRowMark && (listSiblingMarks(adjacentRowMark, "tr, dd")[row.indexOf(mark)] ?? adjacentRowMark);
  }
  event.preventDefault();
  if (!next) return;
  mark.tabIndex = -1;
  next.tabIndex = 0;
  next.focus();
});

// With scripts enabled, the browser parses noscript content as plain text, which is fast, so a subpage
// is parsed as HTML only when it is opened. With scripts disabled, it is parsed at load.
function renderSubpage() {
  const source = document.getElementById(location.hash.slice(1))?.firstElementChild;
  if (source?.localName === "noscript") source.outerHTML = source.textContent;
}
addEventListener("DOMContentLoaded", renderSubpage);
addEventListener("hashchange", renderSubpage);

// In the single file, returning to the overview restores the scroll position and the focus.
/** @type {{link: HTMLElement, top: number} | null} */
let returnPosition = null;
addEventListener("click", ({ target }) => {
  const link = target instanceof Element && target.closest('.overview a[href^="#"]');
  if (link instanceof HTMLElement) returnPosition = { link, top: scrollY };
});
addEventListener("hashchange", () => {
  if (location.hash !== "#report" || !returnPosition) return;
  scrollTo(0, returnPosition.top);
  returnPosition.link.focus({ preventScroll: true });
  returnPosition = null;
});
