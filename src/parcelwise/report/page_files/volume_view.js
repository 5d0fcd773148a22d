// Three orthogonal slices, drawn by brainsprite from a mosaic of sagittal slices.

const AXES = ["X", "Y", "Z"];

function applyAffine(affine, point) {
  return affine.slice(0, 3).map((row) => point.reduce((sum, value, axis) => sum + value * row[axis], row[3]));
}

class VolumeView {
  constructor(stage, space, onMove) {
    Object.assign(this, { space, onMove });
    const [xVoxels, yVoxels, zVoxels] = space.pixelVoxels;
    const nbSlice = { X: xVoxels.length, Y: yVoxels.length, Z: zVoxels.length };
    const columnCount = Math.ceil(Math.sqrt(nbSlice.X));
    const size = { width: columnCount * nbSlice.Y, height: Math.ceil(nbSlice.X / columnCount) * nbSlice.Z };
    const id = stage.closest(".viewer").id;
    const [canvas, underlay, overlay] = ["slices", "underlay", "overlay"].map((name) =>
      Object.assign(document.createElement("canvas"), size, { id: `${id}-${name}`, hidden: name !== "slices" }),
    );
    stage.replaceChildren(canvas, underlay, overlay);

    const image = new ImageData(size.width, size.height);
    const pixels = new Uint32Array(image.data.buffer);
    this.pixelFeatures = new Int32Array(pixels.length).fill(-1);
    for (let x = 0, source = 0; x < nbSlice.X; x++) {
      const bottom = (Math.floor(x / columnCount) + 1) * nbSlice.Z - 1;
      for (let y = 0; y < nbSlice.Y; y++) {
        for (let z = 0; z < nbSlice.Z; z++) {
          const index = (bottom - z) * size.width + (x % columnCount) * nbSlice.Y + y;
          pixels[index] = 0xff000000 | (space.underlay[source++] * 0x010101);
          this.pixelFeatures[index] = this.getFeature(xVoxels[x], yVoxels[y], zVoxels[z]);
        }
      }
    }
    underlay.getContext("2d").putImageData(image, 0, 0);
    this.brain = brainsprite({
      canvas: canvas.id,
      sprite: underlay.id,
      nbSlice,
      overlay: { sprite: overlay.id, nbSlice },
      // Values come from the map itself: brainsprite would infer them from 8-bit colours.
      nanValue: true,
      colorBackground: "#ffffff",
      colorFont: "#1c2430",
      colorCrosshair: "#00804080",
      crosshair: true,
      sizeFont: 0.055,
      showLR: space.isOriented,
      onclick: onMove,
    });
  }

  getFeature(x, y, z) {
    const { features, shape } = this.space;
    return features[(x * shape[1] + y) * shape[2] + z];
  }

  get voxel() {
    return AXES.map((name, axis) => this.space.pixelVoxels[axis][this.brain.numSlice[name]]);
  }

  get cursor() {
    return { feature: this.getFeature(...this.voxel), position: applyAffine(this.space.affine, this.voxel) };
  }

  paint(colours) {
    const sprite = this.brain.overlay.sprite;
    const image = new ImageData(sprite.width, sprite.height);
    const pixels = new Uint32Array(image.data.buffer);
    this.pixelFeatures.forEach((feature, index) => feature >= 0 && (pixels[index] = colours[feature]));
    sprite.getContext("2d").putImageData(image, 0, 0);
    this.brain.init();
    this.brain.drawAll();
  }

  moveToVoxel(voxel) {
    AXES.forEach((name, axis) => {
      const index = Math.max(0, Math.min(this.space.shape[axis] - 1, Math.round(voxel[axis])));
      const voxels = this.space.pixelVoxels[axis];
      this.brain.numSlice[name] = (voxels.indexOf(index) + voxels.lastIndexOf(index)) >> 1;
    });
    this.brain.drawAll();
    this.onMove();
  }

  moveToFeature(feature) {
    const { features, shape } = this.space;
    const index = features.indexOf(feature);
    this.moveToVoxel([Math.floor(index / shape[2] / shape[1]), Math.floor(index / shape[2]) % shape[1], index % shape[2]]);
  }

  moveToPosition(position) {
    this.moveToVoxel(applyAffine(this.space.inverse, position));
  }

  moveBy(axis, step) {
    this.moveToVoxel(this.voxel.with(axis, this.voxel[axis] + step));
  }
}
