// A = A @ A + shift, as two tasks. The second must wait until the first has read A.
!matrix = memref<3x3xi32>
func.func @square(%A: !matrix, %shift: i32) {
  %T = memref.alloc() : !matrix
  %read, %product = taskflow.task @multiply will_reads(%A : !matrix) will_writes(%T : !matrix)
      [original_read_memrefs(%A : !matrix), original_write_memrefs(%T : !matrix)]
      : (!matrix, !matrix) -> (!matrix, !matrix) {
  ^bb0(%in: !matrix, %out: !matrix):
    %zero = arith.constant 0 : i32
    linalg.fill ins(%zero : i32) outs(%out : !matrix)
    linalg.matmul ins(%in, %in : !matrix, !matrix) outs(%out : !matrix)
    taskflow.yield done_reads(%in : !matrix) done_writes(%out : !matrix)
  }
  %sent = taskflow.channel %product : !matrix -> !matrix
  %shifted = taskflow.task @add will_reads(%sent : !matrix) will_writes(%read : !matrix) value_inputs(%shift : i32)
      [original_read_memrefs(%T : !matrix), original_write_memrefs(%A : !matrix)]
      : (!matrix, !matrix, i32) -> !matrix {
  ^bb0(%in: !matrix, %out: !matrix, %by: i32):
    affine.for %i = 0 to 3 {
      affine.for %j = 0 to 3 {
        %t = affine.load %in[%i, %j] : !matrix
        %sum = arith.addi %t, %by : i32
        affine.store %sum, %out[%i, %j] : !matrix
      }
    }
    taskflow.yield done_writes(%out : !matrix)
  }
  return
}
