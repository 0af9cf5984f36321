// Reads one JSON request per line from stdin, and writes one JSON response per line to stdout.
// {tex} requests that formula's HTML, and {} the stylesheet.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import MathJax from "mathjax";

await MathJax.init({
  loader: {
    load: ["input/tex", "output/chtml", "a11y/assistive-mml"],
    // The default is import(), which reads the drive letter of a Windows path as a URL scheme.
    require: createRequire(import.meta.url),
  },
  tex: {
    packages: { "[-]": ["noundefined"] }, // otherwise a misspelt command would be printed in red
    formatError: (_, error) => {
      throw new Error(error.message);
    },
  },
  output: { linebreaks: { inline: false } }, // tex_splitting.py chooses the breaks
  chtml: { fontURL: "maths-fonts" },
});
const { adaptor } = MathJax.startup;

async function handleRequest({ tex }) {
  // The stylesheet covers only the symbols that have been typeset so far.
  if (tex === undefined) return adaptor.cssText(MathJax.chtmlStylesheet());
  const node = await MathJax.tex2chtmlPromise(tex, { display: false });
  // These copies of the source are for MathJax's menu, which the pages do not have.
  return adaptor.outerHTML(node).replaceAll(/ data-latex(-item)?="[^"]*"/g, "");
}

for await (const line of createInterface({ input: process.stdin })) {
  const response = await handleRequest(JSON.parse(line)).then(
    (text) => ({ text }),
    (error) => ({ error: error.message }),
  );
  console.log(JSON.stringify(response));
}
