// A string is never parsed as markup, and nothing here calls `eval`.
#let report = json("report.json")
#let (soft, rule, wash) = (rgb("#59636e"), rgb("#cfd4d9"), rgb("#f3f5f7"))
#let inks = (soft: soft, good: rgb("#00629b"), bad: rgb("#b34700"))
#let boxes = (bad: (rgb("#d55e00"), rgb("#fff3ec")), warning: (rgb("#e69f00"), rgb("#fff8e8")))

#set document(title: report.title)
#set page(
  margin: (x: 2.2cm, y: 2.2cm),
  footer: context text(8pt, soft, grid(columns: (1fr, 2em), report.title, align(right, counter(page).display()))),
)
#set text(10pt, lang: "en", hyphenate: false)
#set par(spacing: 0.95em, leading: 0.55em)
#show heading: set block(above: 1.5em, below: 0.8em)
#show heading.where(level: 1): set text(19pt)
#show heading.where(level: 2): set text(13.5pt)
#show heading.where(level: 3): set text(11pt)
#show heading.where(level: 4): set text(style: "italic")

// Lets a long word break anywhere. A zero-width space would too, but would be copied with it.
#show regex("[^\s/]{30,}"): word => word.text.clusters().join(box())

#let led(lead, words) = { if lead != "" { strong(lead) + " " }; words }

#let cell(own) = {
  let weight = if own.tone in ("good", "bad", "warning") { "bold" } else { "regular" }
  text(inks.at(own.tone, default: black), weight: weight, own.text)
  if own.aside != "" { " " + text(8pt, soft, own.aside.replace(regex("\[\S+ "), found => found.text.trim() + "\u{a0}")) }
}

#let grid-of(own) = {
  let longest = range(own.columns.len()).map(at => calc.max(..own.rows.map(row => row.at(at).text.len()), 0))
  // Short columns take what they need. The longest shares the rest with any other long one.
  let widths = longest.map(size => if size > 30 or size == calc.max(..longest) { calc.sqrt(size + 1) * 1fr } else { auto })
  set text(9pt)
  set table.cell(breakable: false)
  table(
    columns: if calc.max(..longest) < 24 or own.columns.len() > 5 { own.columns.len() } else { widths },
    stroke: (_, y) => (bottom: if y == 0 { 0.7pt + soft } else { 0.4pt + rule }),
    inset: (left: 0pt, right: 10pt, y: 4pt),
    table.header(..own.columns.map(name => text(8pt, soft, weight: "bold", name))),
    ..own.rows.flatten().map(cell),
  )
}

#let verbatim(own) = {
  if own.label != "" { block(sticky: true, below: 0.4em, text(7.5pt, soft, upper(own.label))) }
  block(width: 100%, inset: 6pt, fill: wash, raw(own.text, block: true))
}

#for own in report.blocks {
  if own.kind == "Heading" {
    heading(level: own.level, own.text)
  } else if own.kind == "Paragraph" {
    let words = led(own.lead, own.text)
    if own.tone in boxes {
      let (edge, fill) = boxes.at(own.tone)
      block(width: 100%, inset: 7pt, stroke: (left: 2.5pt + edge), fill: fill, words)
    } else if own.tone == "soft" {
      block(text(9pt, soft, words))
    } else {
      block(sticky: own.text == "", words)
    }
  } else if own.kind == "Table" {
    block(breakable: own.rows.len() > 12, grid-of(own))
  } else if own.kind == "Verbatim" {
    verbatim(own)
  } else if own.kind == "Sides" {
    let column(side) = { block(sticky: true, strong(side.title)); side.texts.map(verbatim).join() }
    grid(columns: (1fr,) * own.sides.len(), column-gutter: 10pt, ..own.sides.map(column))
  } else {
    block(breakable: false, above: 1.4em, below: 1.4em, {
      image(own.file, width: 72%, alt: own.title)
      text(9pt, led(own.title + ".", own.caption))
    })
  }
}
