// Plays over /ws, as any client does, so each tab has an environment of its own.
// Reports and results hold telemetry: they enter the page as text nodes and never as markup.

const $ = (id) => document.getElementById(id);
const fields = $("query").elements;
const TASK_HEADING = "\n\n## Your task\n";
let socket, waiting, kinds, shown, upcoming;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function fill(select, values, blank) {
  const options = values.map((value) => new Option(value, value));
  select.replaceChildren(...(blank ? [new Option(blank, "")] : []), ...options);
  return select;
}

function complain(message) {
  $("problem").hidden = !message;
  $("problem").textContent = message;
  if (message) $("problem").scrollIntoView({ block: "nearest" });
}

function connect() {
  const address = new URL("../ws", location.href);
  address.protocol = address.protocol.replace("http", "ws");
  socket = new WebSocket(address);
  return new Promise((resolve, reject) => {
    let refusal;
    socket.onopen = resolve;
    socket.onmessage = ({ data }) => {
      const reply = JSON.parse(data);
      if (reply.type !== "error") return waiting.resolve(reply.data);
      const error = new Error(reply.data.errors?.[0]?.msg ?? reply.data.message);
      if (waiting) waiting.reject(error);
      else refusal = error;
    };
    socket.onclose = () => {
      const error = refusal ?? new Error("The connection to the server is lost. Start a new episode to try again.");
      reject(error);
      waiting?.reject(error);
    };
  });
}

async function send(type, data) {
  if (socket?.readyState !== WebSocket.OPEN) {
    if (type !== "reset") throw new Error("The connection to the server is lost, and this episode with it.");
    await connect();
  }
  socket.send(JSON.stringify({ type, data }));
  return new Promise((resolve, reject) => (waiting = { resolve, reject })).finally(() => (waiting = null));
}

// One action at a time, so that a double click spends one query.
async function act(action) {
  if (document.body.ariaBusy === "true") return;
  document.body.ariaBusy = "true";
  complain("");
  try {
    await action();
  } catch (error) {
    complain(error.message);
  }
  document.body.ariaBusy = "false";
}

async function start() {
  const seed = $("seed").value.trim();
  const chosen = /^\d{1,15}$/.test(seed) ? { seed: Number(seed) } : { episode_id: seed || null };
  const { observation } = await send("reset", { task_id: $("tier").value, ...chosen });
  show(observation);
  if (seed) complain(observation.feedback);
}

function reportLine(line) {
  const heading = /^(#{1,3}) (.*)/.exec(line);
  if (heading) return element(`h${heading[1].length + 1}`, {}, heading[2]);
  return line.startsWith("- ") ? element("p", { className: "line" }, line.slice(2)) : element("p", {}, line);
}

function show(observation) {
  const { incident_report: text, task_id: tier, metadata } = observation;
  const cut = text.lastIndexOf(TASK_HEADING);
  const lines = text.slice(0, cut).split("\n").filter(Boolean);
  const [question, , ...format] = text.slice(cut + TASK_HEADING.length).split("\n");
  const reported = metadata.services.filter((service) => lines.includes(`### ${service}`));
  shown = { tier, services: metadata.services };
  $("play").hidden = false;
  $("badge").textContent = tier;
  $("episode").textContent = metadata.episode_id;
  $("report").replaceChildren(...lines.map(reportLine));
  $("question").textContent = question.replace(/The kind is one of: [^.]*\. /, "");
  $("format").textContent = format.join("\n");
  $("answer").reset();
  $("in-words").open = false;
  fill($("cause-service"), shown.services, "choose");
  fill($("cause-kind"), kinds, "not sure");
  fill(fields.service, shown.services, "all");
  $("roles").replaceChildren(...(tier === "medium" ? reported.map(roleRow) : []));
  $("plan").replaceChildren(planStep());
  $("cause").hidden = tier === "hard";
  $("planning").hidden = tier !== "hard";
  $("findings").replaceChildren();
  $("result").hidden = true;
  $("answer-fields").disabled = false;
  showBudget(metadata.queries_left);
}

function showBudget(left) {
  $("budget").textContent = `${left} ${left === 1 ? "query" : "queries"} left`;
  $("query-fields").disabled = !left;
}

function roleRow(service, index) {
  const choices = Object.entries({ symptoms: "Symptom", red_herrings: "Red herring", "": "Not sure" }).map(
    ([value, words]) => {
      const radio = element("input", { type: "radio", name: `role-${index}`, value, checked: !value });
      return element("label", { className: "check" }, radio, words);
    },
  );
  return element("div", { role: "radiogroup", ariaLabel: service }, element("b", {}, service), ...choices);
}

function planStep() {
  const select = (ariaLabel, values, blank) => fill(element("select", { ariaLabel }), values, blank);
  const button = (text, ariaLabel, onclick) =>
    element("button", { type: "button", className: "plain", ariaLabel, onclick }, text);
  const action = select("Action", ["fix", "verify"]);
  const kind = select("Kind", kinds, "kind: not sure");
  action.onchange = () => (kind.disabled = action.value === "verify");
  const step = element(
    "li",
    {},
    action,
    select("Step's service", shown.services, "choose"),
    kind,
    button("↑", "Earlier", () => step.previousElementSibling?.before(step)),
    button("↓", "Later", () => step.nextElementSibling?.after(step)),
    button("×", "Remove", () => step.remove()),
  );
  return step;
}

function readAnswer() {
  if ($("in-words").open && $("words").value.trim()) return { response: $("words").value };
  if (shown.tier === "hard") {
    const steps = [...$("plan").children].map((step) => {
      const [action, service, kind] = [...step.querySelectorAll("select")].map((select) => select.value);
      return { action, service, kind: (action === "fix" && kind) || null };
    });
    const plan = steps.filter((step) => step.service);
    if (!plan.length) throw new Error("Choose a service for at least one step.");
    return { answer: { plan } };
  }
  const service = $("cause-service").value;
  if (!service) throw new Error("Choose the service with the fault.");
  const answer = { causes: [{ service, kind: $("cause-kind").value || null }], symptoms: [], red_herrings: [] };
  for (const row of $("roles").children) {
    if (!row.hidden) answer[row.querySelector(":checked").value]?.push(row.ariaLabel);
  }
  return { answer };
}

async function answer() {
  const { observation, reward, done } = await send("step", readAnswer());
  upcoming = done ? null : observation;
  $("reward").textContent = reward.toFixed(2);
  $("meter").value = reward;
  $("feedback").textContent = observation.feedback;
  $("next").textContent = done ? "Play another" : `Go on to ${observation.task_id}`;
  $("answer-fields").disabled = $("query-fields").disabled = true;
  $("result").hidden = false;
  $("next").focus();
}

async function investigate() {
  const query = {};
  for (const field of fields) {
    if (!field.name || field.closest("label").hidden || !field.value) continue;
    query[field.name] = { checkbox: field.checked, number: field.valueAsNumber }[field.type] ?? field.value;
  }
  const { observation } = await send("step", { query });
  for (const earlier of $("findings").children) earlier.open = false;
  $("findings").prepend(finding(query, observation.feedback));
  showBudget(observation.metadata.queries_left);
}

function finding(query, text) {
  const [title, ...lines] = text.split("\n");
  const [header, ...rows] = lines.filter((line) => line.includes(" | ")).map((line) => line.split(/ \|(?= |$)/));
  const notes = lines.filter((line) => !line.includes(" | ")).map((line) => element("p", { className: "quiet" }, line));
  const filters = [query.service, query.severity, query.contains, query.name, query.trace_id].filter(Boolean);
  const made = element("details", { open: true }, element("summary", {}, [title, ...filters].join(" · ")));
  if (header) {
    // The last column is free text, which may hold the separator.
    const last = header.length - 1;
    const body = rows.map((row) => element("tr", {}, ...[...row.slice(0, last), row.slice(last).join(" |")].map(cell)));
    const head = element("tr", {}, ...header.map((name) => element("th", {}, name.trim())));
    made.append(element("div", { className: "scroll" }, element("table", {}, head, ...body)));
  }
  made.append(...notes);
  return made;
}

function cell(padded) {
  const text = padded.trim();
  if (!/^[0-9a-f]{32}$/.test(text)) return element("td", { className: text.length > 24 ? "long" : "" }, text);
  const onclick = () => {
    fields.signal.value = "traces";
    fields.trace_id.value = text;
    showQueryFields();
    fields.trace_id.focus();
  };
  const title = `Put trace ${text} in the query`;
  return element("td", {}, element("button", { className: "link", title, onclick }, text.slice(0, 8)));
}

function showQueryFields() {
  for (const label of document.querySelectorAll("[data-signal]")) {
    label.hidden = label.dataset.signal !== fields.signal.value;
  }
}

for (const [id, action] of Object.entries({ start, answer, query: investigate })) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    act(action);
  };
}
fields.signal.onchange = showQueryFields;
$("add-step").onclick = () => $("plan").append(planStep());
$("cause-service").onchange = () => {
  for (const row of $("roles").children) row.hidden = row.ariaLabel === $("cause-service").value;
};
$("next").onclick = () => {
  if (upcoming) return show(upcoming);
  $("seed").value = "";
  act(start);
};

act(async () => {
  const get = async (route) => (await fetch(`../${route}`)).json();
  const [about, tiers, schema] = await Promise.all(["metadata", "tasks", "schema"].map(get));
  const choices = (model, field) => schema.action.$defs[model].properties[field].anyOf[0].enum;
  kinds = choices("Claim", "kind");
  fill(fields.severity, choices("LogQuery", "severity"), "any");
  $("about").textContent = about.description;
  $("tier").append(...tiers.map((tier) => new Option(`${tier.id}: ${tier.name.toLowerCase()}`, tier.id)));
  $("tier").append(new Option("each in turn", ""));
  showQueryFields();
  await start();
});
