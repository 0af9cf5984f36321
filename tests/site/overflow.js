// Lists the elements of the page that are not fully visible, each with its kind of overflow.
() => {
  const main = document.querySelector("article.bd-article, .bd-search-container");
  const bounds = main.getBoundingClientRect();
  const overflows = [];
  const report = (kind, element) => {
    const display = element.closest("div.math");
    const label = display?.id || element.textContent.trim().slice(0, 70);
    overflows.push({ kind, isDisplayMath: !!display, label });
  };

  function visitElement(element, inScroller) {
    if (element.matches("mjx-assistive-mml, .sr-only, .visually-hidden, svg")) return;
    const style = getComputedStyle(element);
    if (style.display === "none") return;
    const box = element.getBoundingClientRect();
    const isOutside = box.right > bounds.right + 2 || box.left < bounds.left - 2;
    if (!inScroller && box.width > 0 && isOutside) return report("outside article", element);
    if (style.overflowX !== "visible" && element.scrollWidth > element.clientWidth + 1) {
      const hasScrollHint = /scroll/i.test(getComputedStyle(element, "::before").content);
      report(/auto|scroll/.test(style.overflowX) && hasScrollHint ? "scrolls" : "clipped", element);
      inScroller = true;
    }
    if (!element.matches("mjx-math")) for (const child of element.children) visitElement(child, inScroller);
  }

  for (const child of main.children) visitElement(child, false);
  if (document.documentElement.scrollWidth > innerWidth) report("page overflows", main);
  return overflows;
}
