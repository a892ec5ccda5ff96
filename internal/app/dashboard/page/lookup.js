// The look-up of one key. It is made once, so that drawing the page again leaves what is typed.
import { h } from "./dom.js";
import { card } from "./parts.js";

const key = h("input", { "aria-label": "Key", placeholder: "Key", autocomplete: "off", spellcheck: "false" });
const result = h("div", { role: "status" });
const form = h("form.look-up", key, h("button", "Look up"));
let pipeline;
let asked = 0;

async function ask() {
  try {
    const response = await fetch(`state.json?${new URLSearchParams({ pipeline, key: key.value })}`);
    const text = (await response.text()).trim();
    if (!response.ok) return h("p.failure", text);
    return text === "null" ? h("p.none", "This key has no state.") : h("pre", text);
  } catch (error) {
    return h("p.failure", `The dashboard does not answer (${error.message}).`);
  }
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const mine = ++asked;
  const answer = await ask();
  if (mine === asked) result.replaceChildren(answer);
});

/** Shows the look-up for the named pipeline, or hides it. */
export function lookUp(name) {
  if (name === pipeline) return;
  pipeline = name;
  result.replaceChildren();
  document.getElementById("look-up").replaceChildren(...(name ? [card("Committed state", null, form, result)] : []));
}
