// Prints what the installed package exports, one line an item, with the types of its own that a signature names.

import { readFileSync } from "node:fs";
import { basename, join } from "node:path";
import ts from "typescript";

const folder = "node_modules/hames";
const manifest = JSON.parse(readFileSync(join(folder, "package.json"), "utf8")) as {
  exports: Record<string, string | Record<string, string>>;
};
const entries = Object.entries(manifest.exports).flatMap(([path, target]) =>
  Object.entries(typeof target === "string" ? { default: target } : target).map(([condition, file]) => ({
    name: join("hames", path) + (condition === "default" ? "" : `(${condition})`),
    file: join(folder, file.replace(/\.js$/, ".d.ts")),
  })),
);
const program = ts.createProgram(
  entries.map(({ file }) => file),
  { module: ts.ModuleKind.NodeNext, noLib: true, types: [] },
);
const checker = program.getTypeChecker();
const printer = ts.createPrinter({ removeComments: true });
const described = new Set<ts.Node>();

function text(node: ts.Node): string {
  const printed = printer.printNode(ts.EmitHint.Unspecified, node, node.getSourceFile());
  return printed.replace(/\s+/g, " ").replace(/^(export )?(declare )?|;$/g, "");
}

function original(symbol: ts.Symbol): ts.Symbol {
  return symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;
}

function describeNamedTypes(node: ts.Node): void {
  const symbol = ts.isIdentifier(node) ? checker.getSymbolAtLocation(node) : undefined;
  if (symbol) original(symbol).declarations?.forEach(describe);
  node.forEachChild(describeNamedTypes);
}

function describe(node: ts.Node): void {
  const hasMembers = ts.isClassDeclaration(node) || ts.isInterfaceDeclaration(node);
  const isWhole = ts.isFunctionDeclaration(node) || ts.isTypeAliasDeclaration(node) || ts.isVariableDeclaration(node);
  const file = basename(node.getSourceFile().fileName, ".d.ts");
  // The protocol's types are generated, and its own snapshot has their fields.
  if (!(hasMembers || isWhole) || file === "protocol" || described.has(node)) return;
  described.add(node);
  // Each entry point has a `connect` of its own.
  const name = (["node", "browser"].includes(file) ? `${file}.` : "") + node.name?.getText();
  const owner = file.startsWith("plugin") ? `plugin.${name}` : name;
  if (hasMembers) {
    const members = [...node.members].filter((member) => !/^(private |#)/.test(text(member)));
    const generics = node.typeParameters ? `<${node.typeParameters.map(text).join(", ")}>` : "";
    const kind = (ts.isClassDeclaration(node) ? "class" : "interface") + generics;
    console.log(`${owner}: ${[kind, ...(node.heritageClauses ?? []).map((clause) => text(clause).trim())].join(" ")}`);
    // Nobody implements the two tables, so they may grow.
    if (ts.isInterfaceDeclaration(node) && !["Kinds", "Methods"].includes(name)) {
      const required = node.members.filter((member) => member.name && !member.questionToken);
      const names = new Set(required.map((member) => member.name?.getText()));
      console.log(`${owner} requires [${[...names].sort().join(", ")}]`);
    }
    for (const member of members) console.log(`${owner}: ${text(member)}`);
    [...members, ...(node.heritageClauses ?? [])].forEach(describeNamedTypes);
  } else {
    console.log(`${owner}: ${text(node)}`);
    describeNamedTypes(node);
  }
}

function listExports(prefix: string, module: ts.Symbol): void {
  for (const symbol of checker.getExportsOfModule(module)) {
    const target = original(symbol);
    const isValue = target.flags & ts.SymbolFlags.Value && !symbol.declarations?.some(ts.isTypeOnlyExportDeclaration);
    console.log(`export ${prefix}${symbol.name}`);
    if (isValue) console.log(`export ${prefix}${symbol.name} as a value`);
    if (target.flags & ts.SymbolFlags.ValueModule) listExports(`${prefix}${symbol.name}.`, target);
    else target.declarations?.forEach(describe);
  }
}

const firstEntry = new Map<string, string>();
for (const { name, file } of entries) {
  const source = program.getSourceFile(file);
  const module = source && checker.getSymbolAtLocation(source);
  if (!module) throw new Error(`${name} has no declarations in ${file}`);
  if (firstEntry.has(file)) {
    console.log(`export ${name} as ${firstEntry.get(file)}`);
  } else {
    firstEntry.set(file, name);
    listExports(`${name} `, module);
  }
}
