// Keys and drafts for the review form. It works without them.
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

// What is typed is kept as a draft, and the page is left for a save only if the server still takes that.
const review = document.getElementById("review");
if (review) {
  let timer = 0, isUnsent = false, isRefused = false, sending = Promise.resolve();
  const send = async () => {
    isUnsent = false;
    const body = new URLSearchParams(new FormData(review));
    const reply = await fetch(review.action + "/draft", { method: "POST", body, keepalive: `${body}`.length < 60000 }).catch(() => null);
    isRefused = !reply || reply.status === 401;
    document.getElementById("signed-out").hidden = !isRefused;
  };
  const keep = () => (clearTimeout(timer), (sending = sending.then(send)));
  review.addEventListener("input", ({ target }) => {
    if (target.name === "dataset") review.elements.add.checked = Boolean(target.value.trim());
    isUnsent = true;
    clearTimeout(timer);
    timer = setTimeout(keep, 400);
  });
  review.addEventListener("submit", async (event) => {
    event.preventDefault();
    await keep();
    if (!isRefused) review.submit();
  });
  window.addEventListener("beforeunload", (event) => {
    if (isRefused) event.preventDefault();
    else if (isUnsent) send();
  });
}
