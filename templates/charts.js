(async () => {
  const packed = Uint8Array.from(atob(document.getElementById("plotly").textContent), (c) => c.charCodeAt(0));
  const library = document.createElement("script");
  library.textContent = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  document.head.append(library);
  for (const [name, figure] of Object.entries(JSON.parse(document.getElementById("figures").textContent))) {
    const chart = document.getElementById(`chart-${name}`);
    chart.hidden = false;
    await Plotly.newPlot(chart, figure.data, figure.layout, { displayModeBar: false, responsive: true });
  }
})();
