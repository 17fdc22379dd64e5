// The connection to the loop: requests to the control API, and a socket that brings pictures.

const RETRY_MS = 1000;
/** A socket that has been silent this long is given up for a new one. */
const SILENT_MS = 10000;
const ARRAYS = { "|u1": Uint8Array, "<u2": Uint16Array, "<u4": Uint32Array, "<f4": Float32Array };

/** Moves the token out of the address bar, where a shared screen would show it, and keeps it for this tab. */
function takeToken() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given !== null) {
    sessionStorage.setItem("token", given);
    history.replaceState(null, "", location.pathname);
  }
  return sessionStorage.getItem("token") ?? "";
}

/** Parses a packet. Returns its line of JSON, with each array that it lists added under the array's name. */
function unpack(buffer) {
  const bytes = new Uint8Array(buffer);
  const start = bytes.indexOf("\n".charCodeAt(0)) + 1;
  const packet = JSON.parse(new TextDecoder().decode(bytes.subarray(0, start)));
  for (const { name, type, shape, offset } of packet.arrays) {
    const values = new ARRAYS[type](
      buffer,
      start + offset,
      shape.reduce((a, b) => a * b),
    );
    const [length, columns = 1] = shape;
    const rows = () => Array.from({ length }, (_, row) => values.subarray(row * columns, (row + 1) * columns));
    packet[name] = Object.assign(values, { shape, rows });
  }
  return packet;
}

export class Link {
  /** The state of the link: connecting, connected, lost or refused. */
  state = "connecting";
  /** The mode whose spectra are wanted with each picture, or null. */
  mode = null;
  #modeSpectra = null;
  #token = takeToken();
  #socket = null;
  #silence = null;

  /** `show` gets each picture with its layout. */
  constructor(show) {
    this.show = show;
    addEventListener("hashchange", () => location.reload());
    if (/^[0-9a-f]+$/.test(this.#token)) this.#connect();
    else this.state = "refused";
  }

  #connect() {
    this.#socket = new WebSocket(`ws://${location.host}/v1/console`, ["strehl-console", `token.${this.#token}`]);
    this.#socket.binaryType = "arraybuffer";
    this.#socket.onclose = () => this.#lose();
    this.#socket.onmessage = ({ data }) => this.#receive(unpack(data));
    this.#expect();
  }

  #expect() {
    clearTimeout(this.#silence);
    this.#silence = setTimeout(() => this.#lose(), SILENT_MS);
  }

  #receive(packet) {
    this.#expect();
    if (packet.kind === "layout") {
      this.layout = packet;
      return;
    }
    if (packet.kind === "mode") {
      this.#modeSpectra = packet;
      return;
    }
    this.state = "connected";
    this.show({ layout: this.layout, picture: packet, modeSpectra: this.#modeSpectra });
    this.#modeSpectra = null;
    // The picture is acknowledged after it has been drawn, so that a slow page is sent fewer pictures.
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(this.mode ?? "next");
  }

  /** Closes the socket and reconnects. A socket does not say why it failed, so this asks for the status, which does. */
  async #lose() {
    clearTimeout(this.#silence);
    Object.assign(this.#socket, { onclose: null, onmessage: null }).close();
    this.state = "lost";
    for (;;) {
      await new Promise((resume) => setTimeout(resume, RETRY_MS));
      const answer = await this.#fetch("status", { signal: AbortSignal.timeout(SILENT_MS) }).catch(() => null);
      if (answer?.ok) return this.#connect();
      if (answer?.status === 401) return void (this.state = "refused");
    }
  }

  #fetch(route, options) {
    return fetch(`/v1/${route}`, { headers: { Authorization: `Bearer ${this.#token}` }, ...options });
  }

  /** Returns the loop's answer to a request. A refusal is thrown, with the loop's own message. */
  async post(route, body = {}) {
    const response = await this.#fetch(route, { method: "POST", body: JSON.stringify(body) }).catch(() => {
      throw new Error("the loop cannot be reached");
    });
    const answer = await response.json();
    if (!response.ok) throw new Error([answer.error, answer.help].filter(Boolean).join("\n"));
    return answer;
  }
}
