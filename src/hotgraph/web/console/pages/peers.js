// Other nodes, as they were last heard from.

import { h } from "../dom.js";
import { call } from "../node.js";
import { empty, fields, time } from "../parts.js";
import { count, duration } from "../words.js";

function pressure({ pressure, pressure_age_s, readings }) {
  if (pressure === "unknown") return "unknown";
  const felt = readings.filter((reading) => reading.now !== null).map(({ name, feeling }) => `${name}: ${feeling}`);
  return `${felt.join(", ") || "quiet"} (as it said ${duration(pressure_age_s)} ago)`;
}

const peer = (peer) =>
  h("article.card", { key: peer.key, "aria-label": `Peer ${peer.name}` },
    h("div.line", h("strong", peer.name), peer.last_contact ? time(peer.last_contact) : h("span.dim", "not heard from")),
    fields(
      ["problem", peer.problem, "bad"],
      ["link", peer.link],
      ["to send", peer.backlog ? count(peer.backlog, "envelope") : "", "warn"],
      ["pressure", pressure(peer)],
      ["writes to", peer.agents.join(", ").replace(/^\*$/, "any agent")],
      ["may", [peer.approver && "approve here", peer.models && "use our models"].filter(Boolean).join(", ")],
      ["key", peer.key, "dim"]));

export const peers = {
  title: "Peers",
  load(visit) {
    // Asking the peers for news can take long, so the page shows what is known meanwhile.
    visit.asked ??= call("peers").then(visit.refresh, () => {});
    return call("peers", { refresh: false });
  },
  every: () => 5000,
  draw: (peers) => [
    h("h1", "Peers"),
    peers.length
      ? h("div.cards", peers.map(peer))
      : empty("This node is alone. Run ", h("code", "hotgraph invite"), " here, and ", h("code", "hotgraph join"), " on another machine."),
  ],
};
