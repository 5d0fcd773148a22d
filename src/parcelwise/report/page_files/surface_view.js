// One hemisphere's inflated surface, or the features on no surface as points, drawn by plotly.

const CAMERA_DISTANCE = 1.7;
const ROTATION_STEP = Math.PI / 8;
const UNDERLAY_LEVEL = 224;

function blendColour(rgba) {
  const alpha = (rgba >>> 24) / 255;
  return `rgb(${[0, 8, 16].map((shift) => Math.round(alpha * ((rgba >> shift) & 255) + (1 - alpha) * UNDERLAY_LEVEL))})`;
}

function getPoint(coordinates, index) {
  return coordinates.map((axis) => axis[index]);
}

function splitAxes(array) {
  const length = array.length / 3;
  return [0, 1, 2].map((axis) => array.subarray(axis * length, (axis + 1) * length));
}

class SurfaceView {
  constructor(stage, space, onMove) {
    Object.assign(this, { onMove, coordinates: splitAxes(space.coordinates), feature: 0, angles: [0, 0] });
    this.parts = space.parts.map((part) => ({ ...part, points: splitAxes(part.points) }));
    this.plot = document.createElement("div");
    this.buttons = this.parts.map((part) =>
      Object.assign(document.createElement("button"), { textContent: part.name, onclick: () => this.showPart(part) }),
    );
    stage.replaceChildren(...this.buttons, this.plot);
  }

  get cursor() {
    return { feature: this.feature, position: getPoint(this.coordinates, this.feature) };
  }

  paint(colours) {
    this.colours = colours;
    if (this.part) this.draw();
  }

  draw() {
    const { points: [x, y, z], faces, features } = this.part;
    const colours = Array.from(features, (feature) => blendColour(this.colours[feature] ?? 0));
    const [i, j, k] = splitAxes(faces);
    const style = faces.length
      ? { type: "mesh3d", i, j, k, vertexcolor: colours, lighting: { ambient: 0.75, diffuse: 0.35, specular: 0 } }
      : { type: "scatter3d", mode: "markers", marker: { color: colours, size: 3 } };
    const index = features.indexOf(this.feature);
    const [cursorX, cursorY, cursorZ] = [x, y, z].map((axis) => (index < 0 ? [] : [axis[index]]));
    const cursor = { type: "scatter3d", x: cursorX, y: cursorY, z: cursorZ, marker: { color: "#008040", size: 5 } };
    const [azimuth, elevation] = this.angles;
    const [eyeX, eyeY, eyeZ] = [Math.cos(azimuth) * Math.cos(elevation), Math.sin(azimuth) * Math.cos(elevation), Math.sin(elevation)]
      .map((value) => CAMERA_DISTANCE * value);
    const hidden = { visible: false, showspikes: false };
    const scene = {
      xaxis: hidden, yaxis: hidden, zaxis: hidden, aspectmode: "data", camera: { eye: { x: eyeX, y: eyeY, z: eyeZ } },
      // A rotation by the pointer persists until the angles change.
      uirevision: String(this.angles),
    };
    const layout = { scene, height: 380, margin: { l: 0, r: 0, t: 0, b: 0 }, showlegend: false };
    const traces = [{ x, y, z, ...style, hoverinfo: "none" }, { ...cursor, hoverinfo: "skip" }];
    const isNew = !this.plot.on;
    Plotly.react(this.plot, traces, layout, { displayModeBar: false, responsive: true, scrollZoom: false });
    // Redrawing within the event would interrupt a drag, so only the readout follows the pointer.
    if (isNew) this.plot.on("plotly_hover", ({ points: [point] }) => this.selectVertex(point.pointNumber));
  }

  selectVertex(index) {
    if (!(this.part.features[index] >= 0)) return;
    this.feature = this.part.features[index];
    this.onMove();
  }

  showPart(part, angles = [part.name.startsWith("Left") ? Math.PI : 0, 0]) {
    Object.assign(this, { part, angles });
    this.buttons.forEach((button, index) => (button.disabled = this.parts[index] === part));
    this.draw();
  }

  moveToFeature(feature) {
    this.feature = feature;
    const part = this.parts.find(({ features }) => features.includes(feature));
    const index = part.features.indexOf(feature);
    const [x, y, z] = part.points.map((axis) => axis[index] - axis.reduce((sum, value) => sum + value) / axis.length);
    // A hemisphere is narrow, so stretch x to face its lateral or medial side.
    this.showPart(part, [Math.atan2(y, 4 * x), Math.atan2(z, Math.hypot(4 * x, y))]);
    this.onMove();
  }

  moveToPosition(position) {
    const distances = this.coordinates[0].map((_, feature) =>
      Math.hypot(...getPoint(this.coordinates, feature).map((value, axis) => value - position[axis])),
    );
    this.moveToFeature(distances.indexOf(distances.reduce((least, distance) => Math.min(least, distance))));
  }

  moveBy(axis, step) {
    if (axis === 2) return this.showPart(this.parts.at((this.parts.indexOf(this.part) + step) % this.parts.length));
    this.showPart(this.part, this.angles.with(axis, this.angles[axis] + step * ROTATION_STEP));
  }
}
