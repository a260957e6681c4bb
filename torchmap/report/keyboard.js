// Makes the items one stop of the Tab key. The arrow keys, Home and End move among them.
function oneTabStop(items, first = 0) {
  let current = items[first];
  items.forEach((item, place) => {
    item.tabIndex = item === current ? 0 : -1;
    item.addEventListener("focus", () => {
      current.tabIndex = -1;
      current = item;
      current.tabIndex = 0;
    });
    item.addEventListener("keydown", (event) => {
      const [back, on] = [place - 1, place + 1];
      const moves = { ArrowLeft: back, ArrowUp: back, ArrowRight: on, ArrowDown: on, Home: 0, End: items.length - 1 };
      if (!(event.key in moves) || event.altKey || event.metaKey) return;
      event.preventDefault();
      items[moves[event.key]]?.focus();
    });
  });
}
