// The controls of a study's viewer. VolumeView and SurfaceView draw, with nilearn's libraries.

const ARRAY_TYPES = { uint8: Uint8Array, int32: Int32Array, float32: Float32Array };
const KEY_STEPS = {
  ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowDown: [1, -1], ArrowUp: [1, 1], PageDown: [2, -1], PageUp: [2, 1],
};

function loadScript(url) {
  return new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: url });
    script.onerror = () => reject(new Error(`${decodeURI(url)} is missing.`));
    script.onload = () => {
      resolve(decodeArrays(script.payload));
      script.remove();
    };
    document.head.append(script);
  });
}

async function decodeArrays(value) {
  if (value?.gzip) {
    const bytes = Uint8Array.from(atob(value.gzip), (char) => char.charCodeAt(0));
    const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"));
    return new ARRAY_TYPES[value.dtype](await new Response(stream).arrayBuffer());
  }
  if (value instanceof Object) {
    for (const key of Object.keys(value)) value[key] = await decodeArrays(value[key]);
  }
  return value;
}

function formatNumber(value, digits) {
  return String(Number(value.toPrecision(digits))).replace("-", "−");
}

// Return the RGBA colour of each feature, which is transparent below the threshold.
function computeColours({ values, colours, low, centre, high }, threshold) {
  const palette = new Uint32Array(colours.buffer);
  const last = palette.length - 1;
  return Uint32Array.from(values, (value) => {
    const index = Math.max(0, Math.min(last, Math.round((last * (value - low)) / (high - low))));
    return Math.abs(value - centre) >= threshold ? palette[index] : 0;
  });
}

function findPeak({ values, centre }) {
  let peak = 0;
  let height = -1;
  values.forEach((value, index) => {
    if (Math.abs(value - centre) > height) [peak, height] = [index, Math.abs(value - centre)];
  });
  return peak;
}

function startViewer(root) {
  const find = (selector) => root.querySelector(selector);
  const [select, slider, stage, readout] = ["select", "[type=range]", ".stage", "output"].map(find);
  const coordinateInputs = [...root.querySelectorAll("[type=number]")];
  const libraries = {};
  const getUrl = (name) => `${root.dataset.directory}/viewer/${encodeURIComponent(name)}`;
  const loadFile = (name) => loadScript(getUrl(name));
  let map, view, spaceScript;

  function showCursor() {
    const { feature, position } = view.cursor;
    const rounded = position.map((millimetres) => Math.round(10 * millimetres) / 10);
    coordinateInputs.forEach((input, axis) => (input.value = rounded[axis]));
    const value = map.values[feature];
    const text = feature < 0 ? "outside the mask" : isNaN(value) ? "not significant" : formatNumber(value, 5);
    readout.textContent = `At (${rounded.join(", ")}) mm: ${text}`;
  }

  function paintMap() {
    const threshold = slider.valueAsNumber * Math.max(map.high - map.centre, map.centre - map.low);
    find(".threshold").textContent = formatNumber(map.centre + threshold, 3);
    view.paint(computeColours(map, threshold));
  }

  function showColourBar() {
    const image = new ImageData(new Uint8ClampedArray(map.colours), map.colours.length / 4);
    find(".colour-bar canvas").getContext("2d").putImageData(image, 0, 0);
    find(".low").textContent = (["min", "both"].includes(map.extend) ? "≤ " : "") + formatNumber(map.low, 3);
    find(".high").textContent = (["max", "both"].includes(map.extend) ? "≥ " : "") + formatNumber(map.high, 3);
    find(".label").textContent = map.label;
  }

  function createLink(name) {
    return Object.assign(document.createElement("a"), { href: getUrl(name), download: name, textContent: name });
  }

  async function showMap() {
    const option = select.selectedOptions[0];
    root.ariaBusy = "true";
    const isNewSpace = option.dataset.space !== spaceScript;
    const [loaded, space] = await Promise.all([loadFile(option.value), isNewSpace && loadFile(option.dataset.space)]);
    if (space) await (libraries[space.library] ??= loadFile(space.library));
    // A later selection has superseded this one.
    if (!option.selected) return;
    map = loaded;
    if (space) {
      spaceScript = option.dataset.space;
      view = new (space.parts ? SurfaceView : VolumeView)(stage, space, showCursor);
      find(".description").textContent = space.description;
    }
    find(".files").replaceChildren(...map.files.map(createLink));
    showColourBar();
    paintMap();
    view.moveToFeature(findPeak(map));
    root.ariaBusy = "false";
  }

  select.onchange = () => {
    history.replaceState({ ...history.state, [root.id]: select.value }, "");
    showMap().catch((error) => (readout.textContent = error.message));
  };
  slider.oninput = paintMap;
  find("button").onclick = () => view.moveToFeature(findPeak(map));
  for (const input of coordinateInputs) {
    input.onchange = () => view.moveToPosition(coordinateInputs.map((axis) => axis.valueAsNumber || 0));
  }
  stage.onkeydown = (event) => {
    if (event.target !== stage || !(event.key in KEY_STEPS) || event.altKey || event.metaKey) return;
    event.preventDefault();
    view.moveBy(...KEY_STEPS[event.key]);
  };
  // The browser would restore the menu without an event, so `autocomplete` is off and this does it.
  select.value = history.state?.[root.id] ?? select.value;
  select.selectedIndex = Math.max(0, select.selectedIndex);
  select.onchange();
}

document.querySelectorAll(".viewer").forEach(startViewer);
