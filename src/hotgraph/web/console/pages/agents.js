// Agents, and what each knows beside what it only thinks.

import { askBox } from "../asking.js";
import { h } from "../dom.js";
import { call } from "../node.js";
import { empty, fields, section, some, table, ticketLink, time } from "../parts.js";
import { count, href } from "../words.js";

const SHOWN = 100;
const link = (name) => name && h("a", { href: href("agents", name) }, name);
const state = ({ state, error }) => h("span", { class: error ? "bad" : state === "idle" ? "dim" : "good" }, state);

export const agents = {
  title: "Agents",
  load: () => call("agents"),
  every: () => 10_000,
  draw(all, visit) {
    const oninput = (event) => {
      visit.sought = event.target.value.toUpperCase();
      visit.redraw();
    };
    const found = all.filter(({ name, role }) => `${name} ${role}`.toUpperCase().includes(visit.sought ?? ""));
    const calm = (agent) => agent.state === "idle" && !agent.error;
    const rows = found.toSorted((a, b) => calm(a) - calm(b)).slice(0, SHOWN).map((agent) => [
      agent.name, link(agent.name), state(agent), link(agent.parent), agent.manual ? "manual" : agent.model,
      agent.error || agent.waiting.join("; ") || h("span.dim", agent.role.slice(0, 160)),
    ]);
    return [
      h("div.line", h("h1", "Agents"),
        h("input.end", { type: "search", placeholder: "Find an agent", "aria-label": "Find an agent", oninput })),
      rows.length
        ? table(["Agent", "State", "Parent", "Model", "About"], rows)
        : empty("No agent here. ", h("code", "hotgraph spawn NAME"), " makes one."),
      found.length > SHOWN && h("p.dim", `and ${count(found.length - SHOWN, "more agent")}; search to find one`),
    ];
  },
};

const fact = (fact) =>
  h("article.card.fact", { key: fact.id, class: fact.state !== "current" && "former" },
    h("p.text", fact.text),
    fact.quote && fact.quote !== fact.text && h("pre.output", fact.quote),
    h("div.line",
      fact.state !== "current" && h("span.warn", fact.state),
      fact.attested ? h("span.warn", `attested by ${fact.attested}`) : [ticketLink(fact.ticket), h("code.dim.clipped", fact.command)],
      time(fact.time)));

const concept = ({ id, text, time: stamp }) => h("article.card.concept", { key: id }, h("p.text", text), time(stamp));

export const agent = {
  title: "Agent",
  async load({ id }) {
    const [[about], memory] = await Promise.all([call("agents", { agent: id }), call("memory", { agent: id })]);
    return { ...memory, about };
  },
  every: () => 10_000,
  draw: ({ about, facts, former, concepts, ignored }, { id }) => [
    h("div.line", h("h1", id.toUpperCase()), about && state(about)),
    about && [
      fields(["role", about.role], ["address", about.address], ["parent", link(about.parent)],
        ["model", about.manual ? "manual" : about.model], ["topics", about.topics.join(", ")],
        ["waits for", about.waiting.join("; ")], ["last error", about.error, "bad"]),
      askBox({ to: about.name }),
    ],
    h("div.pair",
      section("Facts: what evidence shows",
        facts.length + former.length
          ? some([...facts.toReversed(), ...former], SHOWN, fact, "fact")
          : empty("None. A fact needs a quote from a signed result."),
        ignored.map((why) => h("p.warn", why))),
      section("Concepts: what it thinks",
        concepts.length ? some(concepts.toReversed(), SHOWN, concept, "concept") : empty("None yet."))),
  ],
};
