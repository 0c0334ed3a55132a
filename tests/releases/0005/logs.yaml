measures: []
text: {encoder: null}
