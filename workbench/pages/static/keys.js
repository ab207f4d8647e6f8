// Shortcuts and conveniences. Every page works without them.
"use strict";

// `/` goes to the search box; `j` and `k` go to the next and previous row.
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select, textarea")) return;
  if (event.key === "/") {
    event.preventDefault();
    document.querySelector("#find")?.focus();
  } else if (event.key === "j" || event.key === "k") {
    const rows = [...document.querySelectorAll("[data-row]")];
    const at = rows.findIndex((row) => row === document.activeElement);
    rows[Math.max(0, at + (event.key === "j" ? 1 : -1))]?.focus();
  }
});
