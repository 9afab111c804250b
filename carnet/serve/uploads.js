// Gradio goes by a file's media type, which many systems lack for HEIC, and it clears the photo
// before it looks at what was dropped on it. So we look first, and go by the suffix too.
function watchUploads(suffixes) {
  function say(message) {
    document.getElementById("refusal")?.remove();
    if (!message) return;
    const note = Object.assign(document.createElement("p"), { id: "refusal", role: "alert" });
    note.textContent = message;
    document.getElementById("photo").after(note);
  }

  function check(event) {
    if (!event.target.closest("#photo")) {
      if (event.dataTransfer?.files.length) event.preventDefault(); // a miss must not leave the page
      return;
    }
    const [file] = (event.dataTransfer ?? event.target).files ?? [];
    const name = file?.name.toLowerCase() ?? "";
    if (file?.type.startsWith("image/") || suffixes.some((suffix) => name.endsWith(suffix))) {
      if (!file.type.startsWith("image/")) Object.defineProperty(file, "type", { value: "image/x" });
      return say("");
    }
    say(`${file?.name ?? "That"} is not an image file.`);
    event.preventDefault();
    event.stopPropagation();
  }

  addEventListener("drop", check, true);
  addEventListener("change", check, true);
  addEventListener("dragover", (event) => event.preventDefault());
  addEventListener("click", ({ target }) => {
    if (target.matches("#photo [type=file]")) target.accept = ["image/*", ...suffixes].join();
  }, true);
}
