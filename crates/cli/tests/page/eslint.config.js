// Run from the repository's root, as `.ci/page` does.

import { readFileSync, readdirSync } from "node:fs";

import js from "@eslint/js";
import { Linter } from "eslint";
import globals from "globals";

const PAGE = "crates/cli/src/draw/page";
const scripts = readdirSync(PAGE).filter((name) => name.endsWith(".js")).map((name) => `${PAGE}/${name}`);

// The page's scripts share one scope, so each sees what the others declare, and a name is used if any of them uses it.
function topLevelOf(path) {
  const linter = new Linter();
  linter.verify(readFileSync(path, "utf8"), { languageOptions: { sourceType: "module" } });
  const [outer, own] = linter.getSourceCode()?.scopeManager.scopes ?? [];
  const isFixed = (variable) => variable.defs[0].parent?.kind !== "let";
  return {
    declared: (own?.variables ?? []).map((variable) => [variable.name, isFixed(variable) ? "readonly" : "writable"]),
    borrowed: (outer?.through ?? []).map((reference) => reference.identifier.name),
  };
}

const topLevels = new Map(scripts.map((path) => [path, topLevelOf(path)]));
const rules = { eqeqeq: "error", "no-var": "error", "max-len": ["error", 130], "no-eval": "error", "no-implied-eval": "error" };
// Text from a model must stay text.
const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property }));

function configOf(path) {
  const others = [...topLevels].filter(([other]) => other !== path).map(([, topLevel]) => topLevel);
  const shared = others.flatMap((other) => other.declared);
  const borrowed = new Set(others.flatMap((other) => other.borrowed));
  const clash = topLevels.get(path).declared.find(([name]) => shared.some(([other]) => other === name));
  if (clash) throw new Error(`${path} declares ${clash[0]}, as another script does`);
  return {
    files: [path],
    languageOptions: { sourceType: "module", globals: { ...globals.browser, ...Object.fromEntries(shared) } },
    rules: {
      "no-unused-vars": ["error", { varsIgnorePattern: `^(${[...borrowed].join("|")})$` }],
      "no-restricted-properties": ["error", ...markup],
    },
  };
}

export default [
  js.configs.recommended,
  { rules },
  ...scripts.map(configOf),
  { files: ["crates/cli/tests/page/*.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
