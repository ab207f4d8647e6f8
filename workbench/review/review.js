// Keys for the review form. It works without them.
"use strict";

document.addEventListener("keydown", (event) => {
  const form = document.getElementById("review");
  const press = (element) => {
    event.preventDefault();
    element.focus();
    if (!element.matches("textarea")) element.click();
  };
  if (form && event.key === "Enter" && (event.ctrlKey || event.metaKey)) return press(form.querySelector(".primary"));
  const isTyping = event.target.matches("textarea, input:not([type=radio], [type=checkbox])");
  if (isTyping && event.key === "Escape") return event.target.blur();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const target = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === event.key);
  if (target && !target.disabled) press(target);
});

// A failure mode means that the task failed, and a task that passes has none.
document.getElementById("review")?.addEventListener("change", ({ target }) => {
  if (target.name === "mode" && target.value) target.form.elements.label.value = "fail";
  if (target.name === "label" && target.value === "pass") target.form.querySelector("[value='']").checked = true;
});
