// Draws a word's attention over its picture: all is in shade except where the weights are high.

const SHADE = [12, 16, 38, 215];
const GLOW = [255, 190, 40, 40];
const BOXES_DRAWN = Number(document.getElementById("cards").dataset.boxesDrawn);

const fractions = (base64) => Array.from(atob(base64), (byte) => byte.charCodeAt(0) / 255);
const css = ([red, green, blue, alpha]) => `rgb(${red} ${green} ${blue} / ${alpha / 255})`;

// The shade lifts evenly, but the glow comes late: mixed half and half they would be a brown haze.
function tint(strength) {
  const shares = [strength ** 3, strength ** 3, strength ** 3, strength];
  return SHADE.map((dark, channel) => dark + shares[channel] * (GLOW[channel] - dark));
}

function drawAttention(canvas, image, word) {
  [canvas.width, canvas.height] = image.size;
  const pen = canvas.getContext("2d");
  pen.fillStyle = css(SHADE);
  pen.fillRect(0, 0, ...image.size);
  (image.boxes ? drawBoxes : drawGrid)(pen, image, fractions(image.maps[word]));
}

// From x1 y1 x2 y2 in fractions, to the left, top, width and height in pixels.
function inPixels(box, size) {
  const [left, top, right, bottom] = box.map((edge, at) => Math.round(edge * size[at % 2]));
  return [left, top, right - left, bottom - top];
}

function drawGrid(pen, image, strengths) {
  const side = Math.sqrt(strengths.length);
  const cells = new OffscreenCanvas(side, side);
  const pixels = new ImageData(Uint8ClampedArray.from(strengths.flatMap(tint)), side);
  cells.getContext("2d").putImageData(pixels, 0, 0);
  const seen = inPixels(image.window, image.size);
  pen.clearRect(...seen);
  pen.drawImage(cells, ...seen);
}

function drawBoxes(pen, image, strengths) {
  const edges = fractions(image.boxes);
  const heaviestLast = strengths
    .map((strength, at) => ({ strength, box: inPixels(edges.slice(4 * at, 4 * at + 4), image.size) }))
    .filter(({ strength }) => strength > 0)
    .sort((a, b) => a.strength - b.strength)
    .slice(-BOXES_DRAWN);
  for (const { strength, box } of heaviestLast) {
    pen.fillStyle = css(tint(strength ** 2));
    pen.clearRect(...box);
    pen.fillRect(...box);
  }
  for (const { strength, box } of heaviestLast) {
    pen.strokeStyle = css(GLOW.with(3, 255 * strength));
    pen.lineWidth = strength === 1 ? 3 : 1;
    pen.strokeRect(...box);
  }
}
