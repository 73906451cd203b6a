// The speed and the counts of one reply, as the browser sees them.

// Text that arrives within this time may have come in one burst, so its rate is not known.
const BURST_MILLISECONDS = 100;

export function formatCount(count) {
  return Math.round(count).toLocaleString("en");
}

function formatRate(tokens, milliseconds) {
  const rate = (1000 * tokens) / milliseconds;
  return `${rate < 100 ? rate.toFixed(1) : formatCount(rate)} tok/s`;
}

export class Meter {
  #asked = performance.now();
  #first;
  #last;
  #pieces = 0; // about one for each token, and all that is known until the usage comes
  usage = null;

  countPiece() {
    this.#last = performance.now();
    this.#first ??= this.#last;
    this.#pieces++;
  }

  figures() {
    const figures = [];
    const tokens = this.usage?.completion_tokens ?? this.#pieces;
    if (this.#pieces) {
      if (tokens > 1) figures.push(this.#speed(tokens));
      figures.push(`${this.usage ? "" : "~"}${formatCount(tokens)} token${tokens > 1 ? "s" : ""}`);
      figures.push(`first after ${((this.#first - this.#asked) / 1000).toFixed(2)} s`);
    }
    if (this.usage) {
      const { prompt_tokens: all, prompt_tokens_details: { cached_tokens: cached } } = this.usage;
      figures.push(`${formatCount(cached)} of ${formatCount(all)} prompt tokens cached`);
    }
    return figures;
  }

  #speed(tokens) {
    const span = this.#last - this.#first;
    if (span >= BURST_MILLISECONDS) return formatRate(tokens - 1, span);
    return `≥ ${formatRate(tokens, this.#last - this.#asked)}`;
  }
}
