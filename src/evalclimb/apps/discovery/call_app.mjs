// Lets evalclimb call one function of your app: the input comes on standard input, and the answer is printed.
// The arguments are the module, the function, and how it takes the input: `text`, `json` or `messages`.
// A route handler takes `request`, followed by the field of its JSON body that a text input goes in.
import { Console } from "node:console";
import { text } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

const [file, name, form, field] = process.argv.slice(2);
const print = process.stdout.write.bind(process.stdout);
// What the app prints is no part of its answer.
process.stdout.write = process.stderr.write.bind(process.stderr);
globalThis.console = new Console(process.stderr);

function parsed(input) {
  try {
    const value = JSON.parse(input);
    return value !== null && typeof value === "object" ? value : input;
  } catch {
    return input;
  }
}

function argument(input) {
  const value = form === "text" ? input : parsed(input);
  const messages = Array.isArray(value) ? value : (value.messages ?? [{ role: "user", content: input }]);
  if (form !== "request") return form === "messages" ? messages : value;
  const body = value.constructor === Object ? value : { [field]: field === "messages" ? messages : value };
  const headers = { "content-type": "application/json" };
  return new Request("http://localhost/", { method: "POST", headers, body: JSON.stringify(body) });
}

// A stream is joined, and a model's reply gives its text. Any other value becomes JSON.
async function answer(value) {
  if (typeof value === "string") return value;
  if (value?.type === "message") return value.content.map((block) => block.text ?? "").join("");
  if (value?.object === "chat.completion") return value.choices[0].message.content ?? "";
  if (value?.usage && value.text !== undefined) return await value.text;
  if (value instanceof Response) {
    if (!value.ok) throw new Error(`${name} answered HTTP ${value.status}: ${await value.text()}`);
    return await value.text();
  }
  if (value?.[Symbol.asyncIterator]) {
    let joined = "";
    for await (const part of value) joined += typeof part === "string" ? part : (part.delta?.text ?? "");
    return joined;
  }
  if (value === undefined) throw new Error(`${name} returned nothing. Have it return the answer.`);
  return JSON.stringify(value);
}

const input = await text(process.stdin);
process.argv.length = 2; // The app must not take these arguments for its own.
const module = await import(pathToFileURL(file));
const call = [module[name], module.default?.[name]].find((one) => typeof one === "function");
if (!call) throw new Error(`${file} exports no function named ${name}.`);
print(`${await answer(await call(argument(input)))}\n`, () => process.exit(0));
