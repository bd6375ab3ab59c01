func.func @f(%n: index, %x: memref<32xi32>, %y: memref<32xi32>) {
  affine.for %i = 0 to 32 {
    %v = affine.load %x[%i] : memref<32xi32>
    %m = arith.index_cast %n : index to i32
    %w = arith.addi %v, %m : i32
    affine.store %w, %y[%i] : memref<32xi32>
  }
  affine.for %i = 0 to %n {
    %v = affine.load %y[%i] : memref<32xi32>
    affine.store %v, %x[%i] : memref<32xi32>
  }
  return
}
