// Bundles the folder that the argument names into `bundled`. It runs beside `node_modules`.

import { cpSync, readFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { argv } from "node:process";

import { build } from "esbuild";

const [source, outdir] = [argv[2], "bundled"];
rmSync(outdir, { recursive: true, force: true });
const { metafile } = await build({
  entryPoints: ["main.js", "main.css", "explore/words.js"].map((name) => join(source, name)),
  entryNames: "[name]",
  nodePaths: [resolve("node_modules")],
  bundle: true,
  splitting: true,
  format: "esm",
  minify: true,
  metafile: true,
  outdir,
});
for (const name of ["index.html", "icon.svg"]) cpSync(join(source, name), join(outdir, name));

const packageOf = (input) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(input)?.[0] ?? [];
const licences = [...new Set(Object.keys(metafile.inputs).flatMap(packageOf))].sort().map((folder) => {
  const { name, version, license } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
  const files = readdirSync(folder).filter((file) => /^(licen[cs]e|notice)/i.test(file));
  const texts = files.map((file) => readFileSync(join(folder, file), "utf8"));
  return [`${name} ${version} (${license})`, ...texts].join("\n\n");
});
writeFileSync(join(outdir, "licences.txt"), licences.join("\n\n"));
