// The dialog that asks for the server's API key.

const dialog = document.getElementById("key-dialog");
const input = document.getElementById("key");

document.getElementById("key-cancel").addEventListener("click", () => dialog.close());

// Resolves to the key, or to null if the user gives none.
export function askForKey({ refused }) {
  document.getElementById("key-refused").hidden = !refused;
  input.value = dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    const answer = () => resolve(dialog.returnValue ? input.value.trim() : null);
    dialog.addEventListener("close", answer, { once: true });
  });
}
