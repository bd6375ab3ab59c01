# A 5x4 array whose west and south edges reach memory. One tile is missing, and one link is slow.
per_cgra_defaults:
  rows: 4
  columns: 5
  ctrl_mem_items: 32
  base_topology: mesh

tile_defaults:
  num_registers: 16
  fu_types: [add, mul, div, fadd, fmul, fmul_fadd, logic, shift, cmp, sel, type_conv, phi, grant, return]

link_defaults:
  latency: 1

tile_overrides:
  - {tile_x: 0, tile_y: 0, fu_types: [add, cmp, counter]}
  - {tile_x: 0, tile_y: 1, fu_types: &edge [mem, mem_indexed, add, fadd, logic, grant]}
  - {tile_x: 0, tile_y: 2, fu_types: *edge}
  - {tile_x: 0, tile_y: 3, fu_types: *edge}
  - {tile_x: 1, tile_y: 0, fu_types: *edge}
  - {tile_x: 2, tile_y: 0, fu_types: *edge}
  - {tile_x: 3, tile_y: 0, fu_types: *edge}
  - {tile_x: 4, tile_y: 3, existence: false}

link_overrides:
  - {src_tile_x: 2, src_tile_y: 2, dst_tile_x: 3, dst_tile_y: 2, latency: 2}
  - {src_tile_x: 4, src_tile_y: 0, dst_tile_x: 4, dst_tile_y: 1, existence: false}
