// Loads `url` and lists the layout errors of its displayed equations at each of `widths`, in px.
// The page is in an iframe, because not every engine can resize its window to 360 px.
async ({ url, widths }) => {
  const TOLERANCE_PX = 1.5; // engines round boxes and baselines to whole pixels
  const frame = document.createElement("iframe");
  frame.style = `width: ${widths[0]}px; height: 900px; border: 0`;
  frame.src = url;
  await new Promise((resolve) => {
    frame.onload = resolve;
    document.body.replaceChildren(frame);
  });
  const page = frame.contentDocument;
  const selectAll = (root, selector) => [...root.querySelectorAll(selector)];
  const getBox = (element) => element.getBoundingClientRect();

  // A phone's scrollbar takes no width, and a sidebar's transition would delay the final layout.
  const style = "html { scrollbar-width: none } * { transition: none !important }";
  page.head.insertAdjacentHTML("beforeend", `<style>${style}</style>`);
  for (const details of selectAll(page, "article details")) details.open = true;
  // An empty inline block has zero size and lies on the baseline.
  for (const math of selectAll(page, ".formula mjx-math")) {
    math.insertAdjacentHTML("afterend", '<i style="display: inline-block"></i>');
  }
  const displays = selectAll(page, "article div.math");

  function measureFragments(row) {
    return selectAll(row, "mjx-math")
      .map((math) => ({ ...getBox(math).toJSON(), baseline: getBox(math.nextSibling).bottom }))
      .filter((fragment) => fragment.width > 0);
  }
  const isRightOf = (box, previous) => box.left >= previous.right - TOLERANCE_PX;
  const isBelow = (box, previous) => box.top >= previous.bottom - TOLERANCE_PX;
  const sharesBaseline = (a, b) => Math.abs(a.baseline - b.baseline) <= TOLERANCE_PX;
  const checkPairs = (items, follows) =>
    items.every((item, index) => items.slice(0, index).every((other) => follows(item, other)));

  // A fragment is below each earlier fragment, or to its right on the same baseline.
  // A reason is a separate column, so it need not share a baseline with its row.
  function isInReadingOrder(display) {
    const fragments = selectAll(display, ".statement, .line, .reason").flatMap((row) =>
      row.matches(".reason")
        ? [{ ...getBox(row).toJSON(), annotates: row.previousSibling }].filter(() => row.firstChild)
        : measureFragments(row).map((fragment) => ({ ...fragment, row })),
    );
    const followsInLine = (a, b) => isRightOf(a, b) && sharesBaseline(a, b);
    const followsInDisplay = (a, b) =>
      isBelow(a, b) || (a.annotates ? a.annotates === b.row && isRightOf(a, b) : followsInLine(a, b));
    // Prose sets a reason's lines closer than the boxes of its fragments, so compare baselines.
    const followsInReason = (a, b) => followsInLine(a, b) || a.baseline > b.baseline + TOLERANCE_PX;
    return (
      checkPairs(fragments, followsInDisplay) &&
      selectAll(display, ".reason").every((row) => checkPairs(measureFragments(row), followsInReason))
    );
  }

  // Content outside the scrollable area cannot be reached by scrolling.
  function isClipped(display) {
    const formula = display.querySelector(".formula");
    const [box, article] = [getBox(formula), getBox(display.closest("article"))];
    const contains = (outer, inner) =>
      ["left", "top"].every((side) => inner[side] >= outer[side] - TOLERANCE_PX) &&
      ["right", "bottom"].every((side) => inner[side] <= outer[side] + TOLERANCE_PX);
    const scrollable = { ...box.toJSON(), right: box.left + formula.scrollWidth };
    return !contains(article, box) || !measureFragments(formula).every((f) => contains(scrollable, f));
  }

  // Scrolling is necessary only where a single fragment, with its indents, exceeds the width.
  function scrollsNeedlessly(display) {
    const formula = display.querySelector(".formula");
    const maxIndent = 3 * parseFloat(frame.contentWindow.getComputedStyle(formula).fontSize);
    const maxWidth = Math.max(...measureFragments(formula).map((fragment) => fragment.width));
    return (
      formula.scrollWidth > formula.clientWidth + 1 && maxWidth + maxIndent < formula.clientWidth
    );
  }

  // The factor leaves a margin for the spacing between clauses.
  function wrapsNeedlessly(display) {
    const availableWidth = 0.7 * display.querySelector(".formula").clientWidth;
    return selectAll(display, ".statement").some((row) => {
      const fragments = measureFragments(row);
      const totalWidth = fragments.reduce((total, fragment) => total + fragment.width, 0);
      const gapWidth = 32 * (row.children.length - 1);
      return totalWidth + gapWidth < availableWidth && isBelow(fragments.at(-1), fragments[0]);
    });
  }

  const errors = [];
  for (const width of widths) {
    frame.style.width = `${width}px`;
    getBox(frame);
    getBox(page.body); // forces layout, which requests the fonts
    await page.fonts.ready;
    if (frame.contentWindow.innerWidth !== width) throw new Error(`iframe width is not ${width}`);
    if (page.documentElement.scrollWidth > width) errors.push(`${width} px: page overflows`);
    for (const [index, display] of displays.entries()) {
      const name = display.querySelector(".eqno")?.textContent ?? `display ${index}`;
      const report = (error) => errors.push(`${width} px: ${name} ${error}`);
      if (measureFragments(display).length === 0) report("is not drawn");
      if (!isInReadingOrder(display)) report("is out of reading order");
      if (isClipped(display)) report("is clipped");
      if (scrollsNeedlessly(display)) report("scrolls needlessly");
      if (wrapsNeedlessly(display)) report("wraps needlessly");
    }
  }
  return { displayCount: displays.length, errors };
}
