// Searches and sorts the images. A card is built only when scrolling nears it.
// Captions and names reach the page as text nodes, never as markup.

const CARDS_AT_ONCE = 24;
const CONTROLS = ["words", "within", "fault", "order"];
// Letters and digits make a word, except in scripts without spaces, where each is one.
const WORD = /[\p{sc=Han}\p{sc=Hira}\p{sc=Kana}\p{sc=Thai}]|[\p{L}\p{M}\p{N}]+/gu;

const byId = (id) => document.getElementById(id);
const element = (tag, textContent, more) => Object.assign(document.createElement(tag), { textContent }, more);
const listItem = (text) => element("li", text, { dir: "auto" });
const wordsOf = (text) => text.toLowerCase().match(WORD) ?? [];
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

const images = JSON.parse(byId("images").textContent);
const addedScores = [...byId("order").querySelectorAll("[data-key]")].map((option) => option.dataset);
const sidesOf = (image) => (image.other ? [image, image.other] : [image]);
const captionOf = (side) => side.pieces.join("");
const meanOver = (image, score) => mean(sidesOf(image).map(score));
let matches = [];

// Each gives an image's place in the list, from low to high.
const ORDERS = {
  lowest: (image) => meanOver(image, (side) => side.cider),
  highest: (image) => -ORDERS.lowest(image),
  a: (image) => image.other.cider - image.cider,
  b: (image) => -ORDERS.a(image),
  differ: (image) => (captionOf(image) === captionOf(image.other) ? 1 : -Math.abs(ORDERS.a(image))),
};
for (const { key, sign } of addedScores) {
  ORDERS[`worst ${key}`] = (image) => meanOver(image, (side) => sign * (side.scores[key] ?? sign * 1e9));
}

// With `isUnfinished`, the last word of the query may be only the start of one.
function hasWords(image, query, within, isUnfinished) {
  if (within === "name") return image.name.toLowerCase().includes(query.toLowerCase());
  const wanted = wordsOf(query);
  const fits = (word, at) => word === wanted[at] || (isUnfinished && at === wanted.length - 1 && word.startsWith(wanted[at]));
  const texts = within === "caption" ? sidesOf(image).map(captionOf) : [image.references.join(" ")];
  return texts.map(wordsOf).some((words) => wanted.every((_, at) => words.some((word) => fits(word, at))));
}

function select() {
  const [query, within, fault, order] = CONTROLS.map((id) => byId(id).value.trim());
  const candidates = images.filter((image) => !fault || sidesOf(image).some((side) => side.faults.includes(fault)));
  const search = (isUnfinished) => candidates.filter((image) => !query || hasWords(image, query, within, isUnfinished));
  matches = search(false);
  if (!matches.length) matches = search(true);
  matches.sort((one, other) => ORDERS[order](one) - ORDERS[order](other));

  const count = `${matches.length.toLocaleString("en")} of ${images.length.toLocaleString("en")}`;
  const means = sidesOf(images[0]).map((_, at) => mean(matches.map((image) => sidesOf(image)[at].cider)).toFixed(1));
  byId("count").value = matches.length ? `${count} · mean CIDEr ${means.join(" and ")}` : count;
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
  const canvas = article.querySelector("canvas");
  if (image.photo) article.querySelector("img").src = `data:image/webp;base64,${image.photo}`;
  else article.querySelector(".frame").remove();
  sidesOf(image).forEach((side, number) => {
    const part = (selector) => article.querySelectorAll(selector)[number];
    const draw = (place) => () => drawAttention(canvas, { size: image.size, ...side }, place);
    part(".caption").append(...side.pieces.map((text, at) => (at % 2 ? word(text, canvas, draw(at >> 1)) : text)));
    part(".tags").append(
      element("span", `CIDEr ${side.cider.toFixed(1)}`, { className: "cider score" }),
      ...addedScores
        .filter(({ key }) => key in side.scores)
        .map(({ key, heading }) => element("span", `${heading} ${side.scores[key].toFixed(1)}`, { className: "score" })),
      ...side.faults.map((fault) => element("span", fault.replace("_", " "))),
    );
    part(".alternatives").append(...side.alternatives.map(listItem));
  });
  article.querySelector(".references").append(...image.references.map(listItem));
  article.querySelector(".name").textContent = image.name;
  return article;
}

let lit = null; // the word whose map is shown, and the canvas that shows it

function putOut() {
  if (!lit) return;
  lit.span.classList.remove("lit");
  lit.canvas.hidden = true;
  lit = null;
}

// A finger "leaves" as soon as it is lifted, so a tapped word stays lit until the next tap.
function word(text, canvas, draw) {
  const span = element("span", text, { className: "word", tabIndex: 0 });
  const light = () => {
    putOut();
    draw();
    span.classList.add("lit");
    canvas.hidden = false;
    lit = { span, canvas };
  };
  span.onfocus = span.onclick = light;
  span.onblur = () => lit?.span === span && putOut();
  span.onpointerenter = (event) => event.pointerType === "mouse" && light();
  span.onpointerleave = (event) => event.pointerType === "mouse" && span.onblur();
  return span;
}

const nearTheEnd = new IntersectionObserver(
  (entries) => entries.at(-1).isIntersecting && showMore(),
  { rootMargin: "800px" },
);
document.onclick = (event) => event.target !== lit?.span && putOut();
byId("controls").oninput = () => {
  const isScrolledIn = byId("gallery").getBoundingClientRect().top < 0;
  select();
  if (isScrolledIn) byId("gallery").scrollIntoView();
  history.replaceState(Object.fromEntries(CONTROLS.map((id) => [id, byId(id).value])), "");
};
for (const [id, value] of Object.entries(history.state ?? {})) {
  if (id !== "order" || value in ORDERS) byId(id).value = value;
}
select();
