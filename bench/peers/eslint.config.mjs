import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { ignores: ["console/**"], languageOptions: { globals: globals.nodeBuiltin } },
  { files: ["console/**"], languageOptions: { globals: globals.browser } },
];
