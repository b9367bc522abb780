! Evaluates a surrogate and its Jacobian in double precision.
!
! usage: surrogate MODEL, for a model from x[1,3] to y[1,3] such as examples/surrogate.py writes.
module pullback
  use, intrinsic :: iso_c_binding
  implicit none
  integer(c_int), parameter :: pullback_float64 = 12

  interface
    integer(c_int) function pullback_graph_load(path, graph) bind(c)
      import
      character(c_char), intent(in) :: path(*)
      type(c_ptr), intent(out) :: graph
    end function

    integer(c_int) function pullback_graph_astype(graph, dtype, copy) bind(c)
      import
      type(c_ptr), value :: graph
      integer(c_int), value :: dtype
      type(c_ptr), intent(out) :: copy
    end function

    integer(c_int) function pullback_graph_add_jacobian(graph, of, wrt, batched, name) bind(c)
      import
      type(c_ptr), value :: graph
      character(c_char), intent(in) :: of(*), wrt(*), name(*)
      integer(c_int), value :: batched
    end function

    integer(c_int) function pullback_session_create(graph, threads, session) bind(c)
      import
      type(c_ptr), value :: graph
      integer(c_int), value :: threads
      type(c_ptr), intent(out) :: session
    end function

    integer(c_int) function pullback_session_bind_input(session, name, dtype, rank, shape, data) bind(c)
      import
      type(c_ptr), value :: session, data
      character(c_char), intent(in) :: name(*)
      integer(c_int), value :: dtype, rank
      integer(c_int64_t), intent(in) :: shape(*)
    end function

    integer(c_int) function pullback_session_bind_output(session, name, dtype, capacity, data) bind(c)
      import
      type(c_ptr), value :: session, data
      character(c_char), intent(in) :: name(*)
      integer(c_int), value :: dtype
      integer(c_int64_t), value :: capacity
    end function

    integer(c_int) function pullback_session_run(session) bind(c)
      import
      type(c_ptr), value :: session
    end function

    subroutine pullback_session_free(session) bind(c)
      import
      type(c_ptr), value :: session
    end subroutine

    subroutine pullback_graph_free(graph) bind(c)
      import
      type(c_ptr), value :: graph
    end subroutine

    type(c_ptr) function pullback_last_error() bind(c)
      import
    end function

    integer(c_size_t) function strlen(text) bind(c)
      import
      type(c_ptr), value :: text
    end function
  end interface

contains

  subroutine check(status)
    use, intrinsic :: iso_fortran_env, only: error_unit
    integer(c_int), intent(in) :: status
    character(c_char), pointer :: message(:)
    if (status == 0) return
    call c_f_pointer(pullback_last_error(), message, [strlen(pullback_last_error())])
    write (error_unit, '(*(a))') 'error: ', message
    stop 1
  end subroutine

  pure function c(text)
    character(*), intent(in) :: text
    character(len_trim(text) + 1, c_char) :: c
    c = trim(text)//c_null_char
  end function
end module

program surrogate
  use pullback
  implicit none
  character(4096) :: path
  type(c_ptr) :: single, graph, session
  ! The library reads and writes these behind the compiler's back. Its arrays are row-major, so
  ! slopes(j, i) is the derivative of y(i) by x(j).
  real(c_double), target, volatile :: x(3), y(3), slopes(3, 3)
  integer :: i

  call get_command_argument(1, path)
  call check(pullback_graph_load(c(path), single))
  call check(pullback_graph_astype(single, pullback_float64, graph))
  call check(pullback_graph_add_jacobian(graph, c('y'), c('x'), 0, c('dy/dx')))
  call check(pullback_session_create(graph, 1, session))
  call check(pullback_session_bind_input(session, c('x'), pullback_float64, 2, [1_c_int64_t, 3_c_int64_t], c_loc(x)))
  call check(pullback_session_bind_output(session, c('y'), pullback_float64, 3_c_int64_t, c_loc(y)))
  call check(pullback_session_bind_output(session, c('dy/dx'), pullback_float64, 9_c_int64_t, c_loc(slopes)))

  x = [0.5_c_double, -0.25_c_double, 1.0_c_double]
  call check(pullback_session_run(session))
  print '(a, 3es25.16)', 'y =       ', y
  do i = 1, 3
    print '(a, i1, a, 3es25.16)', 'dy(', i, ')/dx =', slopes(:, i)
  end do

  call pullback_session_free(session)
  call pullback_graph_free(graph)
  call pullback_graph_free(single)
end program
