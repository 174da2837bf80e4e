// CodeMirror, set up for Python, with a way to show a problem under its line.
import { indentWithTab } from "@codemirror/commands";
import { python } from "@codemirror/lang-python";
import { indentUnit, syntaxHighlighting } from "@codemirror/language";
import { EditorState, Prec, StateEffect, StateField } from "@codemirror/state";
import { Decoration, EditorView, keymap, WidgetType } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";
import { basicSetup } from "codemirror";

class Message extends WidgetType {
  constructor(text) {
    super();
    this.text = text;
  }

  toDOM() {
    return Object.assign(document.createElement("div"), { className: "problem", textContent: this.text });
  }
}

// The marks of a problem. They go at the next edit, which may well have solved it.
const mark = StateEffect.define();
const marks = StateField.define({
  create: () => Decoration.none,
  update: (old, change) =>
    change.effects.find((effect) => effect.is(mark))?.value ?? (change.docChanged ? Decoration.none : old),
  provide: (field) => EditorView.decorations.from(field),
});

export class Editor {
  constructor(parent, onEdit) {
    this.view = new EditorView({ parent });
    this.extensions = [
      basicSetup,
      python(),
      indentUnit.of("    "),
      syntaxHighlighting(classHighlighter),
      EditorView.lineWrapping,
      EditorView.contentAttributes.of({ "aria-label": "Python program" }),
      EditorView.updateListener.of((update) => update.docChanged && onEdit()),
      keymap.of([indentWithTab]),
      Prec.highest(keymap.of([{ key: "Mod-Enter", run: () => true }])), // the page's key, to run
      marks,
    ];
  }

  get text() {
    return this.view.state.doc.toString();
  }

  // Starts afresh: undo must not bring back another program.
  open(text) {
    this.view.setState(EditorState.create({ doc: text, extensions: this.extensions }));
    this.view.scrollDOM.scrollTop = 0;
  }

  // An edit like any other, so it can be undone.
  replace(text) {
    this.view.dispatch({ changes: { from: 0, to: this.view.state.doc.length, insert: text } });
  }

  showProblem(number, message) {
    const { doc } = this.view.state;
    const line = doc.line(Math.max(1, Math.min(number, doc.lines)));
    const found = Decoration.set([
      Decoration.line({ class: "at-fault" }).range(line.from),
      Decoration.widget({ widget: new Message(message), block: true, side: 1 }).range(line.to),
    ]);
    this.view.dispatch({ effects: [mark.of(found), EditorView.scrollIntoView(line.from, { y: "center" })] });
  }

  clearProblem() {
    this.view.dispatch({ effects: mark.of(Decoration.none) });
  }
}
