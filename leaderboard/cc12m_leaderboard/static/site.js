// Sorts a ranking table by the clicked column. Each model's score row and provenance row share one
// <tbody>, so they move together.
const collator = new Intl.Collator(undefined, { numeric: true });

// Compares cells by their numeric data-key. Cells without one sort last in both directions.
function compareNumericCells(a, b, sign) {
  if (!a.dataset.key && !b.dataset.key) return 0;
  if (!a.dataset.key) return 1;
  if (!b.dataset.key) return -1;
  return sign * (Number(a.dataset.key) - Number(b.dataset.key));
}

function sortByColumn(table, header, order) {
  for (const cell of table.tHead.rows[0].cells) cell.ariaSort = null;
  header.ariaSort = order;

  const sign = order === "ascending" ? 1 : -1;
  const cells = [...table.tBodies].map((body) => body.rows[0].cells[header.cellIndex]);
  if ("text" in header.dataset) {
    cells.sort((a, b) => sign * collator.compare(a.textContent, b.textContent));
  } else {
    cells.sort((a, b) => compareNumericCells(a, b, sign));
  }
  table.append(...cells.map((cell) => cell.closest("tbody")));
}

// The first click sorts scores descending and other columns ascending. Later clicks reverse.
function getNextOrder(header) {
  if (header.ariaSort) return header.ariaSort === "ascending" ? "descending" : "ascending";
  return header.classList.contains("score") ? "descending" : "ascending";
}

// The URL's fragment stores each table's sort, so that a reload or a shared link keeps it.
const parameters = new URLSearchParams(location.hash.slice(1));

document.querySelectorAll("table.ranking").forEach((table, tableIndex) => {
  const columnKey = `sort${tableIndex}`;
  const orderKey = `order${tableIndex}`;
  for (const header of table.tHead.rows[0].cells) {
    const button = header.querySelector("button");
    if (parameters.get(columnKey) === button.textContent) {
      sortByColumn(table, header, parameters.get(orderKey));
    }
    button.addEventListener("click", () => {
      sortByColumn(table, header, getNextOrder(header));
      parameters.set(columnKey, button.textContent);
      parameters.set(orderKey, header.ariaSort);
      history.replaceState(null, "", `#${parameters}`);
    });
  }
});
