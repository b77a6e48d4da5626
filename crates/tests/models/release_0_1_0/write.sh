#!/bin/sh
# Wrote the other files of this folder, given the command of release 0.1.0. They are never written again.
set -eu
tfgraph=$1
cd "$(dirname "$0")"

"$tfgraph" convert /dev/stdin -o listing.tfgraph <<'END'
function Double(a: T) -> (b: T) [T: {f32, f64}] {
  sum = AddV2(a, a) T=$T
  return b = sum
}
input x: f32[?,2]
ready = NoOp()
product = MatMul(x, f32[2,2]{1, 2, 3, 4}) transpose_b=true ^ready on "/cpu:0"
`two halves` = Split(1, product) num_split=2
doubled = Double(`two halves`:1)
y = PartitionedCall(doubled) f=@Double(T=f32) Tout=[f32]
words = Identity(["a\x00\"b", "\xff"])
extremes = Identity(f64[3]{-inf, 0.1, 5e-324})
repeated = Sum(i64[300,300]{9007199254}, [0, 1])
END

"$tfgraph" run /dev/stdin --allow-write . --target save <<'END'
save = SaveV2("checkpoint", ["weights", "step", "words", "mask", "half", "wave"], str[6]{""}, f32[2,2]{1, -2.5, 3, 4}, i64[]{9007199254740993}, ["one", "", "\xff"], [true, false], f16[1]{0.5}, c64[1]{(1, -2)})
END

"$tfgraph" freeze ../colours -o frozen.pb
"$tfgraph" freeze ../scale -o frozen.pbtxt
"$tfgraph" optimize ../scale -o optimized
