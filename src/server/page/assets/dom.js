// Small helpers. Text reaches the page only as text nodes, here and everywhere.

const COPIED_MILLISECONDS = 1500;

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

export function isTouchScreen() {
  return matchMedia("(pointer: coarse)").matches;
}

// Enter submits and Shift+Enter breaks the line, except on a touch screen, which has no Shift.
export function submitOnEnter(textarea) {
  textarea.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || isTouchScreen()) return;
    event.preventDefault();
    textarea.form.requestSubmit();
  });
}

export function fitToText(textarea) {
  textarea.style.height = "auto";
  textarea.style.height = `${textarea.scrollHeight}px`;
}

// navigator.clipboard is missing on plain HTTP, which is how another machine's server is reached.
function copy(text) {
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  return copied;
}

export function copyOnClick(button, getText) {
  button.addEventListener("click", () => {
    button.textContent = copy(getText()) ? "Copied" : "Not copied";
    setTimeout(() => (button.textContent = "Copy"), COPIED_MILLISECONDS);
  });
}
