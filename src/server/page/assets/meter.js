// The speed and the counts of one reply, as the browser sees them.

// Over less time, a rate says more about the network than about the model.
const MIN_SECONDS = 0.02;

export function formatCount(count) {
  return Math.round(count).toLocaleString("en");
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
      const seconds = (this.#last - this.#first) / 1000;
      const rate = (tokens - 1) / seconds;
      if (seconds >= MIN_SECONDS)
        figures.push(`${rate < 100 ? rate.toFixed(1) : formatCount(rate)} tok/s`);
      figures.push(`${this.usage ? "" : "~"}${formatCount(tokens)} token${tokens > 1 ? "s" : ""}`);
      figures.push(`first after ${((this.#first - this.#asked) / 1000).toFixed(2)} s`);
    }
    if (this.usage) {
      const { prompt_tokens: all, prompt_tokens_details: { cached_tokens: cached } } = this.usage;
      figures.push(`${formatCount(cached)} of ${formatCount(all)} prompt tokens cached`);
    }
    return figures;
  }
}
