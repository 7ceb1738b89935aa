// Plots of the last minute, with now at the right. A point's `ago` counts slices.

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

function begin(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `10px ${getComputedStyle(canvas).fontFamily}`;
  return { pen, width, height };
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return +(power * [1, 2, 3, 4, 6, 8, 10].find((step) => power * step >= value)).toPrecision(1);
}

// Each of `lines` is a list of {ago, value}. A null value, or more than `gap` slices with none, breaks it.
export function plotLines(canvas, slices, gap, name, unit, lines) {
  const { pen, width, height } = begin(canvas);
  const highest = Math.max(0, ...lines.flat().map((point) => point.value));
  pen.fillStyle = colour("rule");
  for (const y of [0, Math.round(height / 2), height - 1]) pen.fillRect(0, y, width, 1);
  if (!highest) return;
  const top = roundUp(highest * 1.15);
  pen.strokeStyle = colour(name);
  pen.lineJoin = pen.lineCap = "round";
  lines.forEach((points, order) => {
    pen.globalAlpha = order ? 0.4 : 1;
    pen.lineWidth = order ? 1 : 2;
    pen.beginPath();
    let last = Infinity;
    for (const { ago, value } of points) {
      const [x, y] = [(width - 2) * (1 - ago / slices), height * (1 - value / top)];
      if (value !== null && last - ago > gap) pen.moveTo(x - 0.1, y);
      if (value !== null) pen.lineTo(x, y);
      last = value === null ? Infinity : ago;
    }
    pen.stroke();
  });
  pen.globalAlpha = 1;
  pen.fillStyle = colour("soft");
  pen.fillText(`${top} ${unit}`, 0, 12);
}

// Each slice has the colour of its worst record, and a height too, for those who cannot tell the colours.
export function plotStatuses(canvas, slices, points) {
  const { pen, width, height } = begin(canvas);
  const step = width / slices;
  pen.fillStyle = colour("rule");
  pen.fillRect(0, height - 1, width, 1);
  for (const [status, share] of Object.entries({ ok: 0.35, stale: 0.65, fault: 1 })) {
    pen.fillStyle = colour(status);
    for (const { ago } of points.filter((point) => point.status === status)) {
      pen.fillRect(Math.floor(width - (ago + 1) * step), height * (1 - share), Math.ceil(step), height * share);
    }
  }
}
