// Searches and sorts the images. A card is built only when scrolling nears it.
// Captions and names reach the page as text nodes, never as markup.

const CARDS_AT_ONCE = 24;
// Letters and digits make a word, except in scripts without spaces, where each is one.
const WORD = /[\p{sc=Han}\p{sc=Hira}\p{sc=Kana}\p{sc=Thai}]|[\p{L}\p{M}\p{N}]+/gu;

const byId = (id) => document.getElementById(id);
const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
const wordsOf = (text) => text.toLowerCase().match(WORD) ?? [];

const images = JSON.parse(byId("images").textContent); // from the lowest CIDEr up
let matches = [];

function hasWords(image, query, within) {
  if (within === "name") return image.name.toLowerCase().includes(query.toLowerCase());
  const text = within === "caption" ? image.pieces.join("") : image.references.join(" ");
  const words = wordsOf(text);
  return wordsOf(query).every((word) => words.includes(word));
}

function select() {
  const [query, within, fault] = ["words", "within", "fault"].map((id) => byId(id).value.trim());
  matches = images.filter(
    (image) => (!fault || image.faults.includes(fault)) && (!query || hasWords(image, query, within)),
  );
  if (byId("order").value === "highest") matches.reverse();
  const mean = matches.reduce((sum, image) => sum + image.cider, 0) / matches.length;
  const count = `${matches.length.toLocaleString("en")} of ${images.length.toLocaleString("en")}`;
  byId("count").value = matches.length ? `${count} · mean CIDEr ${mean.toFixed(1)}` : count;
  byId("cards").replaceChildren();
  showMore();
}

function showMore() {
  const shown = byId("cards").childElementCount;
  if (shown === matches.length) return;
  byId("cards").append(...matches.slice(shown, shown + CARDS_AT_ONCE).map(card));
  // Observing afresh reports again if the end is still in view, as on a tall screen.
  nearTheEnd.disconnect();
  nearTheEnd.observe(byId("more"));
}

function card(image) {
  const article = byId("card").content.firstElementChild.cloneNode(true);
  const part = (selector) => article.querySelector(selector);
  if (image.photo) part("img").src = `data:image/webp;base64,${image.photo}`;
  else part(".frame").remove();
  part(".caption").append(
    ...image.pieces.map((text, at) => (at % 2 ? word(text, image, at >> 1, part("canvas")) : text)),
  );
  part(".cider").textContent = `CIDEr ${image.cider.toFixed(1)}`;
  part(".tags").append(...image.faults.map((fault) => element("span", fault.replace("_", " "))));
  part(".references").append(...image.references.map((text) => Object.assign(element("li", text), { dir: "auto" })));
  part(".name").textContent = image.name;
  return article;
}

function word(text, image, number, canvas) {
  const span = Object.assign(element("span", text), { className: "word", tabIndex: 0 });
  const light = (isOn) => () => {
    if (isOn) drawAttention(canvas, image, number);
    canvas.hidden = !isOn;
    span.classList.toggle("lit", isOn);
  };
  span.onpointerenter = span.onfocus = light(true);
  span.onpointerleave = span.onblur = light(false);
  return span;
}

const nearTheEnd = new IntersectionObserver(
  (entries) => entries.at(-1).isIntersecting && showMore(),
  { rootMargin: "800px" },
);
byId("controls").oninput = select;
select();
