// Progressive enhancements to the theme. Every page is readable without this script.

// Give each horizontally overflowing container a scroll hint (see book.css) and keyboard focus.
function markScrollableContainers() {
  const observer = new ResizeObserver((entries) => {
    // Defer to the next frame, because adding the hint changes the observed size.
    requestAnimationFrame(() => {
      for (const { target } of entries) {
        const overflows = target.scrollWidth > target.clientWidth + 1;
        target.classList.toggle("scrolls", overflows);
        if (overflows) target.tabIndex = 0;
      }
    });
  });
  const selector = ".formula, .cell_output pre, .output.text_html, .pst-scrollable-table-container";
  for (const container of document.querySelectorAll(selector)) observer.observe(container);
}

// Close a modal sidebar when one of its links to an anchor on this page is clicked.
function closeSidebarOnAnchorClick() {
  for (const sidebar of document.querySelectorAll("dialog[id$=sidebar-modal]")) {
    sidebar.addEventListener("click", (event) => {
      const link = event.target.closest("a[href^='#']");
      if (!link) return;
      // Navigate after closing, because closing moves the focus, which cancels a smooth scroll.
      event.preventDefault();
      sidebar.addEventListener("close", () => location.assign(link.href), { once: true });
      sidebar.close();
    });
  }
}

// Reopen the same solutions after back, forward or reload, so that the scroll position is valid.
function persistDetailsState() {
  const elements = [...document.querySelectorAll("article details")];
  const storageKey = `open ${location.pathname}`;
  const [navigation] = performance.getEntriesByType("navigation");
  if (navigation.type !== "navigate") {
    const wasOpen = JSON.parse(sessionStorage.getItem(storageKey)) ?? [];
    elements.forEach((details, index) => (details.open ||= wasOpen[index]));
  }
  addEventListener("pagehide", () => {
    sessionStorage.setItem(storageKey, JSON.stringify(elements.map((details) => details.open)));
  });
}

addEventListener("DOMContentLoaded", persistDetailsState);
addEventListener("DOMContentLoaded", closeSidebarOnAnchorClick);
addEventListener("load", markScrollableContainers);
