"""The chip's arithmetic in SMT-LIB, whose theory of floats is IEEE 754's.

It shares nothing with the RTL or the models. The solver's own floats do all the rounding.
"""

SPECIFICATION = """
(define-sort Byte () (_ BitVec 8))
(define-sort Word () (_ BitVec 32))

; The chip has no subnormal fp32, and writes only one NaN.
(define-fun flush ((x Float32)) Float32
  (ite (fp.isSubnormal x) (ite (fp.isNegative x) (_ -zero 8 24) (_ +zero 8 24)) x))
(define-fun fp32 ((word Word)) Float32 (flush ((_ to_fp 8 24) word)))
(define-fun holds ((word Word) (x Float32)) Bool
  (ite (fp.isNaN x) (= word #x7fc00000) (= ((_ to_fp 8 24) word) (flush x))))

(define-fun is_sum ((y Word) (a Word) (b Word) (floats Bool)) Bool
  (ite floats (holds y (fp.add RNE (fp32 a) (fp32 b))) (= y (bvadd a b))))

; No solver finds two 24-bit multipliers equal. So this is given the product of the significands,
; and scales it exactly in float64. 723 is float64's bias, less fp32's bias and fraction bits twice.
(define-fun significand ((x Word)) (_ BitVec 48) (concat #x000000 #b1 ((_ extract 22 0) x)))
(define-fun exponent ((x Word)) (_ BitVec 11) (concat #b000 ((_ extract 30 23) x)))
(define-fun is_product ((y Word) (a Word) (b Word) (significands (_ BitVec 48))) Bool
  (and (= significands (bvmul (significand a) (significand b)))
    (holds y (ite (and (fp.isNormal (fp32 a)) (fp.isNormal (fp32 b)))
      ((_ to_fp 8 24) RNE (fp.mul RNE ((_ to_fp_unsigned 11 53) RNE significands)
        (fp ((_ extract 31 31) (bvxor a b)) (bvadd (exponent a) (exponent b) (_ bv723 11))
            (_ bv0 52))))
      (fp.mul RNE (fp32 a) (fp32 b))))))

; Operands. An E5M2 is the top of a float16. An E4M3 is 256 times the float16 that has its fields.
(define-fun int8 ((x Byte)) (_ BitVec 9) ((_ sign_extend 1) x))
(define-fun uint8 ((x Byte)) (_ BitVec 9) ((_ zero_extend 1) x))
(define-fun bf16 ((x (_ BitVec 16))) Float32 (fp32 (concat x #x0000)))
(define-fun fp8_e5m2 ((x Byte)) Float32 ((_ to_fp 8 24) RNE ((_ to_fp 5 11) (concat x #x00))))
(define-fun fp8_e4m3 ((x Byte)) Float32
  (ite (= ((_ extract 6 0) x) #b1111111) (_ NaN 8 24)
    (fp.mul RNE ((_ to_fp 8 24) RNE 256.0) ((_ to_fp 8 24) RNE
      ((_ to_fp 5 11) (concat ((_ extract 7 7) x) #b0 ((_ extract 6 0) x) #b0000000))))))
(define-fun e2m1 ((x (_ BitVec 4))) Float32
  (fp.mul RNE ((_ to_fp 8 24) RNE 16384.0) ((_ to_fp 8 24) RNE
    ((_ to_fp 5 11) (concat ((_ extract 3 3) x) #b000 ((_ extract 2 0) x) #b000000000)))))
(define-fun e8m0 ((x Byte)) Float32
  ((_ to_fp 8 24) (ite (= x #x00) #x00400000
                  (ite (= x #xff) #x7fc00000 (concat #b0 x (_ bv0 23))))))

(define-fun is_rounded ((y Word) (mode RoundingMode) (x Float32)) Bool
  (= y (ite (fp.isNaN x) #x00000000
       (ite (fp.geq x ((_ to_fp 8 24) RNE 2147483648.0)) #x7fffffff
       (ite (fp.leq x (fp.neg ((_ to_fp 8 24) RNE 2147483648.0))) #x80000000
            ((_ fp.to_sbv 32) mode x))))))

; Rounds to so many bits of `fraction`, in a format whose `least` normal exponent is as given, with
; fp32's bias. Adding a power of two whose last bit is worth one step makes float64 do it.
; 948 is the difference of the two biases, plus float64's 52 bits of fraction.
(define-fun narrow ((word Word) (fraction (_ BitVec 11)) (least (_ BitVec 11))) Float32
  (let ((scale (ite (bvult (exponent word) least) least (exponent word))))
  (let ((power (fp #b0 (bvsub (bvadd scale (_ bv948 11)) fraction) (_ bv0 52))))
  (let ((magnitude ((_ to_fp 8 24) RNE
          (fp.sub RNE (fp.add RNE ((_ to_fp 11 53) RNE (fp.abs (fp32 word))) power) power))))
    (ite (fp.isNegative (fp32 word)) (fp.neg magnitude) magnitude)))))

(define-fun to_bf16 ((word Word)) Float32 (narrow word (_ bv7 11) (_ bv1 11)))

(define-fun limit ((x Float32) (most Float32) (beyond Float32)) Float32
  (ite (fp.gt (fp.abs x) most) (ite (fp.isNegative x) (fp.neg beyond) beyond) x))
(define-fun to_e5m2 ((word Word) (saturate Bool)) Float32
  (let ((most ((_ to_fp 8 24) RNE 57344.0)))
    (limit (narrow word (_ bv2 11) (_ bv113 11)) most (ite saturate most (_ +oo 8 24)))))
(define-fun to_e4m3 ((word Word) (saturate Bool)) Float32
  (let ((most ((_ to_fp 8 24) RNE 448.0)))
    (limit (narrow word (_ bv3 11) (_ bv121 11)) most (ite saturate most (_ NaN 8 24)))))

(define-fun holds_e5m2 ((y Word) (x Float32)) Bool
  (ite (fp.isNaN x) (= y #x0000007e)
    (and (bvult y #x00000100) (= (fp8_e5m2 ((_ extract 7 0) y)) x))))
(define-fun holds_e4m3 ((y Word) (x Float32)) Bool
  (ite (fp.isNaN x) (= y #x0000007f)
    (and (bvult y #x00000100) (= (fp8_e4m3 ((_ extract 7 0) y)) x))))
"""
