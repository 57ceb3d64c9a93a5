(async () => {
  const encoded = atob(document.getElementById("plotly").textContent);
  const packed = new Uint8Array(encoded.length).map((_, n) => encoded.charCodeAt(n));
  const library = document.createElement("script");
  library.textContent = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  document.head.append(library);
  // On a touch screen a drag must scroll the page, so there only the buttons zoom.
  const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
  const buttons = [["zoomIn2d", "zoomOut2d", "resetScale2d"]];
  const options = { displayModeBar: true, displaylogo: false, modeBarButtons: buttons, responsive: true, showTips: false };
  for (const plot of document.querySelectorAll(".plot")) {
    const { data, layout } = JSON.parse(plot.dataset.figure);
    plot.hidden = false;
    await Plotly.newPlot(plot, data, { ...layout, dragmode }, options);
    plot.closest(".chart").querySelector("details").open = false; // only now, so that a chart that fails keeps its table
  }
  document.body.dataset.charts = "drawn";
})();
