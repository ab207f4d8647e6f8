// Shortcuts and conveniences. Every page works without them.
"use strict";

// `/` goes to the search box, `j` and `k` to the next and previous row, and `d` to a span's details.
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select, textarea")) return;
  if (event.key === "/" || event.key === "d") {
    event.preventDefault();
    document.getElementById(event.key === "/" ? "find" : "details")?.focus();
  } else if (event.key === "j" || event.key === "k") {
    const rows = [...document.querySelectorAll("[data-row]")];
    const from = document.activeElement.closest("[data-row]") ?? document.querySelector("[data-row][aria-current]");
    rows[Math.max(0, rows.indexOf(from) + (event.key === "j" ? 1 : -1))]?.focus();
  }
});

// A link to a span of this page swaps its details in, where otherwise it would load the page again.
document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-span]");
  const row = link && document.getElementById(`s-${link.dataset.span}`);
  if (!row || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  document.querySelector(".row[aria-current]")?.removeAttribute("aria-current");
  row.setAttribute("aria-current", "true");
  row.focus();
  const details = document.getElementById("details");
  const reply = await fetch(details.dataset.source + link.dataset.span).catch(() => null);
  const markup = reply?.ok ? await reply.text() : null;
  if (!row.hasAttribute("aria-current")) return; // a later click has overtaken this one
  history.replaceState(null, "", row.href);
  if (markup === null) return location.reload(); // the page says what is wrong, or asks to sign in
  details.innerHTML = markup; // escaped by the server
  details.scrollTop = 0;
  row.scrollIntoView({ block: "nearest" }); // on a phone, the details may have grown over it
});

// After Back, a browser keeps what was typed for the next page. The boxes must say what this one shows.
addEventListener("pageshow", () => document.querySelector("form.filter")?.reset());
