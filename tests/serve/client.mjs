// A client written from docs/protocol.md: node client.mjs URL TOKEN
const [url, token] = process.argv.slice(2);
const socket = new WebSocket(url, ["atomic", `bearer.${token}`]);
const calls = new Map();
let last = 0;

socket.onmessage = ({ data }) => {
  const { id, result, error } = JSON.parse(data);
  if (error) throw new Error(error.message);
  calls.get(id)?.(result);
};

function call(method, params) {
  socket.send(JSON.stringify({ jsonrpc: "2.0", id: ++last, method, params }));
  return new Promise((resolve) => calls.set(last, resolve));
}

socket.onopen = async () => {
  await call("intercom.register", { name: "node" });
  const { runId } = await call("workflow.run", { workflow: "flow.py" });
  while (!(await call("workflow.status", { runId })).activeStages.length);
  await call("intercom.send", { to: `workflow:${runId}/work`, message: "Use v2." });
  const reply = await call("intercom.ask", { to: `workflow:${runId}/work`, message: "Which API?" });
  const { awaitingInput } = await call("workflow.wait", { runId });
  await call("workflow.answer", { runId, promptId: awaitingInput[0].promptId, response: true });
  const { result } = await call("workflow.wait", { runId });
  console.log(JSON.stringify([reply.message, result]));
  socket.close();
};
