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
#set par(spacing: 0.95em, leading: 0.55em, justify: report.is_section)
#show heading: set block(above: 1.5em, below: 0.8em)
#show heading.where(level: 1): set text(19pt)
#show heading.where(level: 2): set text(if report.is_section { 16pt } else { 13.5pt })
#show heading.where(level: 3): set text(if report.is_section { 12pt } else { 11pt })
#show heading.where(level: 4): set text(style: "italic")

// Lets a long word break anywhere. A zero-width space would too, but would be copied with it.
#show regex("[^\s/]{30,}"): word => word.text.clusters().join(box())

#show regex("\[-?\d\.\d+, -?\d\.\d+\]"): interval => if report.is_section { box(interval) } else { interval }

#let prose(words) = {
  let at = 0
  for found in if report.is_section { () } else { words.matches(regex(report.code)) } {
    text(words.slice(at, found.start)) + raw(found.captures.first())
    at = found.end
  }
  text(words.slice(at))
}

#let led(lead, words) = { if lead != "" { strong(lead) + " " }; prose(words) }

#let cell(own) = {
  let weight = if own.tone in ("good", "bad", "warning") { "bold" } else { "regular" }
  text(inks.at(own.tone, default: black), weight: weight, if own.is_quoted { own.text } else { prose(own.text) })
  let aside = own.aside.replace(regex("\[\S+ "), found => found.text.trim() + "\u{a0}")
  let gap = if report.is_section and own.is_number { "\u{a0}" } else { " " }
  if aside != "" { gap + text(8pt, soft, prose(aside)) }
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

// As in a paper: the whole width, with a rule only where the first column changes.
#let ruled(own) = {
  set text(9pt)
  set par(justify: false)
  set table.cell(breakable: false)
  let count = own.columns.len()
  let opens(y) = y > 1 and own.rows.at(y - 1).first().text != ""
  // A group of rows stays on one page, as only its first has the name.
  let starts = range(own.rows.len()).filter(at => own.rows.at(at).first().text != "") + (own.rows.len(),)
  let first(at, row) = if at in starts { (table.cell(rowspan: starts.find(next => next > at) - at, cell(row.first())),) } else { () }
  table(
    // The empty columns share what is left of the width.
    columns: ((auto,) * count).intersperse(1fr),
    stroke: (_, y) => (top: if y == 0 { 0.8pt } else if opens(y) { 0.4pt + rule }, bottom: if y == 0 { 0.5pt }),
    inset: (x, y) => (left: 0pt, right: if calc.even(x) and x < 2 * count - 2 { 7pt } else { 0pt }, y: 3pt),
    table.header(..own.columns.map(name => text(8.5pt, weight: "bold", name)).intersperse([])),
    ..own.rows.enumerate().map(((at, row)) => first(at, row) + row.slice(1).map(own => ([], cell(own)))).flatten(),
    table.hline(stroke: 0.8pt),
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
    if own.title != "" {
      block(sticky: true, above: 1.4em, below: 0.7em, text(9pt, led(own.title + ".", own.caption)))
    }
    if report.is_section {
      block(breakable: own.rows.len() > 8, below: 1.4em, ruled(own))
    } else {
      block(breakable: own.rows.len() > 12, grid-of(own))
    }
  } else if own.kind == "Verbatim" {
    verbatim(own)
  } else if own.kind == "Sides" {
    let column(side) = { block(sticky: true, strong(side.title)); side.texts.map(verbatim).join() }
    grid(columns: (1fr,) * own.sides.len(), column-gutter: 10pt, ..own.sides.map(column))
  } else {
    block(breakable: false, above: 1.4em, below: 1.4em, {
      layout(room => {
        let width = room.width * if report.is_section { 100% } else { 72% }
        // A tall figure shrinks, to leave its caption room on the page.
        let scale = calc.min(1, 21cm / measure(image(own.file, width: width)).height)
        image(own.file, width: width * scale, alt: own.title)
      })
      text(9pt, led(own.title + ".", own.caption))
    })
  }
}
