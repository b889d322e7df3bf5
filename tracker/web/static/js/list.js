// The list of targets, and the search for one.

import { byId, element, fill, setText, tinted } from "./dom.js";
import { count, number, percent } from "./format.js";

const MOST_ROWS = 40;
const { compare } = new Intl.Collator("en", { numeric: true });

export class TargetList {
  #setup;
  #targets;
  #choose;
  #selected;
  #listed = { ids: [], matches: 0 };

  constructor(setup, targets, choose) {
    [this.#setup, this.#targets, this.#choose] = [setup, targets, choose];
    const search = byId("search");
    search.oninput = () => this.show(this.#selected);
    // The daemon also knows the targets that were not sent.
    search.onkeydown = ({ key }) => key === "Enter" && search.value && choose(search.value);
  }

  show(selected) {
    this.#selected = selected;
    const { ids, matches, query } = this.#matching(byId("search").value.toLowerCase());
    fill(
      byId("targets"),
      ids,
      () => this.#blankRow(),
      (row, id) => {
        const target = this.#targets.byId.get(id);
        row.value = row.title = id;
        row.ariaPressed = id === selected;
        tinted(row, target.colour);
        setText(row.children[1], id);
        setText(row.children[2], target.status === "lost" ? "lost" : this.#summary(target));
      },
    );
    const more = matches > ids.length ? `And ${count(matches - ids.length)} more. ` : "";
    setText(byId("unlisted"), more + (query ? "Enter looks among all targets for this exact id." : ""));
  }

  #matching(query) {
    const { byId: targets, changes } = this.#targets;
    if (this.#listed.query !== query || this.#listed.changes !== changes) {
      const ids = [...targets.keys()].filter((id) => id.toLowerCase().includes(query));
      this.#listed = { query, changes, matches: ids.length, ids: ids.slice(0, MOST_ROWS).sort(compare) };
    }
    return this.#listed;
  }

  #blankRow() {
    const row = element("button", "row", element("i", "swatch"), element("span", "name"), element("span", "figure"));
    row.onclick = () => this.#choose(row.value);
    return row;
  }

  #summary({ place, value, label }) {
    const { kind, labels } = this.#setup;
    if (kind === "chain") return `${labels[label]} ${percent(value)}`;
    if (kind === "series") return number(value);
    return (kind === "earth" ? [place[1], place[0]].map((each) => each?.toFixed(4)) : place.map(number)).join(",  ");
  }
}
