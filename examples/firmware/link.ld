/* Nothing copies or clears variables, so `run` sets its own. */
INCLUDE generated/regions.ld
ENTRY(_start)
SECTIONS {
  .text : { KEEP(*(.start)) *(.text* .rodata* .srodata*) } > rom
  .bss (NOLOAD) : { *(.sbss* .bss*) } > sram
}
