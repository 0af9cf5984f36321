// The search page. _ext/search_index.py writes the passages, and Sphinx supplies `Stemmer` and
// `stopwords`. Every page loads this file, so it defines one global and has no side effects.
const startSearch = (() => {
  // A passage's names are its glossary terms, its heading, its bold phrases and its API names.
  // These are the weights of each kind of name, for a prose query and for one that looks like code.
  const NAME_WEIGHTS = { term: 1, synonym: 0.95, heading: 0.75, bold: 0.6, api: 0.2, param: 0.15 };
  const CODE_NAME_WEIGHTS = { ...NAME_WEIGHTS, api: 1.5, param: 1.2 };
  const CODE_QUERY_PATTERN = /\w[.]\w|\w_|\(\)|[a-z][A-Z]|[A-Z]{2}[a-z]{2}/;
  const NAME_BOOST = 3; // of a match in a name, relative to one in the text
  const EXACT_NAME_BOOST = 10; // exceeds the score of any inexact match
  const VERBATIM_BONUS = 0.1; // breaks a tie of exact keys, such as spike_slab and SpikeSlab
  const PHRASE_BONUS = 0.6; // for a passage in which the query's words are adjacent
  const FUZZY_MATCH_WEIGHT = 0.6; // of a prefix or a typo, relative to the exact stem
  const EXERCISE_WEIGHT = 0.6; // ranks the section that explains a term above exercises that use it
  const MIN_COVERAGE = 0.4; // the IDF-weighted fraction of the query that a result must exceed
  const MAX_RESULTS = 30;
  const SNIPPET_WORD_COUNT = 36;
  const SNIPPET_CONTEXT_WORD_COUNT = 8; // before the first match
  const QUESTION_WORDS = "an can define do does how i my what when which why".split(" ");
  // In Unicode order from α to ω, which includes both forms of sigma.
  const GREEK_NAMES = `alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi
    omicron pi rho sigma sigma tau upsilon phi chi psi omega`.split(/\s+/);

  const sumBy = (items, getValue) => items.reduce((total, item) => total + getValue(item), 0);
  const maxBy = (items, getValue) => items.reduce((max, item) => Math.max(max, getValue(item)), 0);

  function memoize(compute) {
    const cache = new Map();
    return (key) => cache.get(key) ?? cache.set(key, compute(key)).get(key);
  }

  // Tokenisation

  const stripTags = (html) => html.replace(/<[^>]*>|&\w+;/g, " ");

  /** Map British spelling to American. Passages get it too, so "noise" to "noize" is harmless. */
  const normalizeSpelling = (word) =>
    word
      .replace(/^gaussian/, "normal")
      .replace(/(?<=..[iy])s(?=(e[drs]?|ing|ations?)$)/, "z")
      .replace(/(?<=...)our/, "or")
      .replace(/tre(?=s?$)|tr(?=ed$|ing$)/, "ter")
      .replace(/ll(?=ed$|ing$)/, "l");

  /** Split text into lower-case words without accents. A Greek letter becomes its name. */
  function tokenize(text) {
    const getGreekName = (letter) => GREEK_NAMES[letter.charCodeAt(0) - "α".charCodeAt(0)];
    const normalized = text
      .normalize("NFKD")
      .toLowerCase()
      .replace(/\p{Mark}|['’]s\b/gu, "")
      .replace(/[α-ω]/g, (letter) => ` ${getGreekName(letter)} `);
    return (normalized.match(/[\p{Letter}\p{Number}]+/gu) ?? []).map(normalizeSpelling);
  }

  /** Return one key for "R-hat", "R hat" and "rhat", but different keys for "coef" and "coef_". */
  const getExactKey = (text) => tokenize(text).join("") + (text.endsWith("_") ? "_" : "");

  const stemWord = memoize((html) =>
    tokenize(stripTags(html))
      .filter((token) => !stopwords.includes(token) && !QUESTION_WORDS.includes(token))
      .map((token) => new Stemmer().stemWord(token)),
  );

  const stemText = (html) => html.split(/[ \n]/).flatMap(stemWord);

  /** Delimit every stem with spaces, so that a substring test matches only whole stems. */
  const joinStems = (stems) => ` ${stems.join(" ")} `;

  /** Whether the strings differ by one insertion, deletion, substitution or transposition. */
  function isWithinOneEdit(a, b) {
    let prefixLength = 0;
    while (prefixLength < a.length && a[prefixLength] === b[prefixLength]) prefixLength++;
    const [x, y] = [a.slice(prefixLength), b.slice(prefixLength)];
    const transposed = x[1] + x[0] + x.slice(2);
    return x.slice(1) === y || x === y.slice(1) || x.slice(1) === y.slice(1) || transposed === y;
  }

  // Indexing

  /** Return a passage's names. `kind` is a key of NAME_WEIGHTS, and `term` a glossary entry. */
  function listNames(passage) {
    const createName = (html, kind, term) => ({
      html,
      key: getExactKey(stripTags(html)),
      stems: stemText(html),
      kind,
      term,
    });
    if (passage.kind === "api") {
      const parts = passage.heading.split(".");
      const suffixes = parts.map((_, start) => parts.slice(start).join("."));
      return [
        ...suffixes.map((suffix) => createName(suffix, "api")),
        ...passage.bold_phrases.map((parameter) => createName(parameter, "param")),
      ];
    }
    return [
      ...passage.terms.flatMap((term) =>
        term.names.map((name, index) => createName(name, index ? "synonym" : "term", term)),
      ),
      createName(passage.heading, "heading"),
      ...passage.bold_phrases.map((phrase) => createName(phrase, "bold")),
    ];
  }

  function buildIndex(passages) {
    const passageCounts = new Map(); // each stem's document frequency
    const entries = passages.map((passage) => {
      const terms = passage.terms.flatMap((term) => [term.title, term.definition]);
      const stems = [passage.heading, passage.text, passage.code, ...terms].flatMap(stemText);
      const stemCounts = new Map();
      for (const stem of stems) stemCounts.set(stem, (stemCounts.get(stem) ?? 0) + 1);
      for (const stem of stemCounts.keys()) {
        passageCounts.set(stem, (passageCounts.get(stem) ?? 0) + 1);
      }
      return {
        passage,
        names: listNames(passage),
        stemCounts,
        length: stems.length,
        joinedStems: joinStems(stems),
      };
    });
    return {
      entries,
      vocabulary: [...passageCounts.keys()],
      meanLength: sumBy(entries, (entry) => entry.length) / entries.length,
      /** Return a stem's inverse document frequency (IDF). */
      getIdf: (stem) => Math.log(1 + entries.length / (passageCounts.get(stem) ?? entries.length)),
    };
  }

  // Ranking

  /** Map a query's stem, its completions and its typo corrections to their weights. */
  function expandStem(queryStem, vocabulary) {
    const isIndexed = vocabulary.includes(queryStem);
    const minPrefixLength = isIndexed ? 5 : 3;
    const isCompletion = (stem) =>
      queryStem.length >= minPrefixLength && stem.startsWith(queryStem);
    const isCorrection = (stem) =>
      !isIndexed && queryStem.length >= 5 && isWithinOneEdit(queryStem, stem);
    const fuzzyMatches = vocabulary.filter((stem) => isCompletion(stem) || isCorrection(stem));
    return new Map([...fuzzyMatches.map((stem) => [stem, FUZZY_MATCH_WEIGHT]), [queryStem, 1]]);
  }

  function parseQuery(input, index) {
    const text = input.trim().replace(/^ml\./, "mathlib.");
    const words = [...new Set(stemText(text))].map((stem) => {
      const expansions = expandStem(stem, index.vocabulary);
      const idf = index.getIdf(index.vocabulary.includes(stem) ? stem : [...expansions.keys()][0]);
      return { expansions, idf };
    });
    const stems = words.flatMap((word) => [...word.expansions.keys()]);
    const totalIdf = sumBy(words, (word) => word.idf);
    return {
      text,
      key: getExactKey(text),
      nameWeights: CODE_QUERY_PATTERN.test(input) ? CODE_NAME_WEIGHTS : NAME_WEIGHTS,
      phrase: words.length > 1 ? joinStems(stemText(text)) : null,
      stems,
      /** Return the IDF-weighted mean of `getScore(expansions)` over the query's words. */
      averageOverWords: (getScore) =>
        sumBy(words, (word) => (word.idf / totalIdf) * getScore(word.expansions)),
      hasStem: (stem) => stems.includes(stem),
    };
  }

  /** Score a name by the fraction of the query in the name, times that of the name in the query. */
  function scoreName(name, query, index) {
    const weight = query.nameWeights[name.kind];
    if (name.key === query.key) {
      return weight * EXACT_NAME_BOOST + (name.html === query.text ? VERBATIM_BONUS : 0);
    }
    const queryFraction = query.averageOverWords((expansions) =>
      maxBy(name.stems, (stem) => expansions.get(stem) ?? 0),
    );
    if (!queryFraction) return 0;
    const nameFraction =
      sumBy(name.stems.filter(query.hasStem), index.getIdf) / sumBy(name.stems, index.getIdf);
    return weight * NAME_BOOST * queryFraction * nameFraction;
  }

  /** Return a result. `coverage` is the fraction of the query that the passage contains. */
  function scoreEntry(entry, query, index) {
    const countMatches = (expansions) =>
      sumBy([...expansions], ([stem, weight]) => weight * (entry.stemCounts.get(stem) ?? 0));
    // As in BM25, the score saturates with the count, and more slowly in a long passage.
    const halfSaturation = 0.6 + (0.6 * entry.length) / index.meanLength;
    const textScore = query.averageOverWords(
      (expansions) => countMatches(expansions) / (countMatches(expansions) + halfSaturation),
    );
    const coverage = query.averageOverWords((expansions) => Number(countMatches(expansions) > 0));
    const [best] = entry.names
      .map((name) => ({ name, score: scoreName(name, query, index) }))
      .sort((a, b) => b.score - a.score);
    const weight = entry.passage.kind === "exercise" ? EXERCISE_WEIGHT : 1;
    const isExact = best.name.key === query.key;
    const phraseBonus = query.phrase && entry.joinedStems.includes(query.phrase) ? PHRASE_BONUS : 0;
    const inexactScore = coverage * (best.score + textScore + phraseBonus);
    return {
      passage: entry.passage,
      // A glossary term that matches well is displayed instead of the passage.
      term: best.score >= NAME_BOOST / 4 ? best.name.term : undefined,
      score: weight * (isExact ? best.score + textScore / 10 : inexactScore),
      coverage: isExact ? 1 : coverage,
    };
  }

  function searchIndex(query, index) {
    const isCandidate = (entry) =>
      query.stems.some((stem) => entry.stemCounts.has(stem)) ||
      entry.names.some((name) => name.key === query.key);
    return index.entries
      .filter(isCandidate)
      .map((entry) => scoreEntry(entry, query, index))
      .filter((result) => result.coverage > MIN_COVERAGE)
      .sort((a, b) => b.score - a.score);
  }

  // Rendering

  /** Return the window of `wordCount` words with the most distinct query stems, highlighted. */
  function renderSnippet(html, query, wordCount) {
    const words = html.split(" ");
    const matches = words.map((word) => stemWord(word).filter(query.hasStem));
    const windowLength = wordCount - SNIPPET_CONTEXT_WORD_COUNT;
    const countDistinctStems = memoize(
      (start) => new Set(matches.slice(start, start + windowLength).flat()).size,
    );
    const matchIndices = [...words.keys()].filter((index) => matches[index].length);
    const [best = 0] = matchIndices.sort((a, b) => countDistinctStems(b) - countDistinctStems(a));
    const maxStart = words.length - wordCount;
    const start = Math.max(0, Math.min(best - SNIPPET_CONTEXT_WORD_COUNT, maxStart));
    const snippet = words
      .map((word, index) => (matches[index].length ? `<mark>${word}</mark>` : word))
      .slice(start, start + wordCount)
      .join(" ");
    const prefix = start > 0 ? "… " : "";
    const suffix = start + wordCount < words.length ? " …" : "";
    return (prefix + snippet + suffix).replaceAll("… …", "…");
  }

  /** Return a list item. Its HTML comes only from the index, never from the user's input. */
  function renderResult({ passage, term }, query) {
    const [pageUrl] = passage.url.split("#");
    const breadcrumb = [passage.chapter];
    if (term && passage.url !== pageUrl) breadcrumb.push(passage.heading);
    const snippet = term
      ? renderSnippet(term.definition, query, Infinity)
      : renderSnippet(passage.text, query, SNIPPET_WORD_COUNT);
    const item = document.createElement("li");
    item.innerHTML = `<a>${term?.title ?? passage.heading}</a>
      <p class="breadcrumb-path">${breadcrumb.join(" › ")}</p>
      <p class="snippet">${snippet}</p>`;
    item.querySelector("a").href = term ? `${pageUrl}#${term.anchor}` : passage.url;
    return item;
  }

  function formatStatus(results) {
    const count = results.length;
    if (count === 0) return "Nothing was found. Try fewer words, or other ones.";
    if (results.every((result) => result.coverage < 0.999))
      return "No passage has all of those words. These have some.";
    if (count === 1) return "One result.";
    return count > MAX_RESULTS
      ? `The best ${MAX_RESULTS} of ${count} results.`
      : `${count} results.`;
  }

  return (passages) => {
    const index = buildIndex(passages);
    const input = document.querySelector(".bd-search-container input");
    const status = document.querySelector("#search-results [role=status]");
    const list = document.querySelector("#search-results ol");

    function updateResults() {
      const query = parseQuery(input.value, index);
      const results = query.key ? searchIndex(query, index) : [];
      const items = results.slice(0, MAX_RESULTS).map((result) => renderResult(result, query));
      list.replaceChildren(...items);
      status.textContent = input.value.trim() ? formatStatus(results) : "";
    }

    input.value = new URLSearchParams(location.search).get("q") ?? "";
    input.addEventListener("input", () => {
      history.replaceState(null, "", `?${new URLSearchParams({ q: input.value })}`);
      updateResults();
    });
    if (!input.value) input.focus(); // with a query, a phone's keyboard would cover the results
    updateResults();
  };
})();
