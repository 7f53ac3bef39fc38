# c = a @ a.T for an 8x8 int8 matrix, in one pass through each engine.
# It runs on any chip with int8, one core, and a size of 8.
#
#   tpugen exec v1 examples/gram.s --size 8 -i a=a.npy -o out.npz --check

        .input  a, int8, 8, 8
        .output c, int32, 8, 8
        .equ    ROW, 32                 # bytes in a VMEM row

        li      s0, VMEM
        li      t0, a
        set     src, t0
        set     src_stride0, 8
        set     dst, s0
        set     dst_stride0, ROW
        set     length, 8
        set     count0, 8
        load    t1                      # t1 = the load's ticket

        wait    weights, load, t1
        wait    matmul, load, t1
        set     src, s0
        set     src_stride0, ROW
        set     weights, s0
        set     weight_stride, ROW
        set     m, 8
        set     k, 8
        set     n, 8
        matmul.t zero, int8, int8

        set     dst, 8*ROW(s0)          # the hardware holds a drain until its matmul is done
        set     dst_stride0, ROW
        set     m, 8
        set     n, 8
        drain   t1

        wait    store, drain, t1
        li      t0, c
        set     src, 8*ROW(s0)
        set     dst, t0
        set     length, 8*ROW
        store   zero
        ecall
